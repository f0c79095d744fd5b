"""Places in which an agent attempts tasks."""
