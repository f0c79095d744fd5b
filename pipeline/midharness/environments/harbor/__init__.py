"""Running real agents on Harbor's tasks, through the proxy."""
