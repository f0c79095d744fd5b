"""The ways to choose one of a step's candidates."""
