"""The protocols that agents speak. Each is one file, and one line in `table`."""
