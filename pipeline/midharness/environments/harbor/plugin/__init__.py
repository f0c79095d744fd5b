"""This folder goes on Harbor's PYTHONPATH. Nothing in it may import midharness."""
