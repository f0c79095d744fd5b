"""The order of the stages, what each needs, and whether that is ready."""
