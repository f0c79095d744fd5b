"""A file for each stage: functions from a recipe to files."""
