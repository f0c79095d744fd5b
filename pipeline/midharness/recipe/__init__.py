"""Every setting, how a recipe is loaded, and what lower layers get of it."""
