"""Records, ids, errors and keys."""
