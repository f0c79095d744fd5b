"""The files that agents leave, one module for each format."""
