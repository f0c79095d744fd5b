"""Finding and masking credentials in terminal text."""
