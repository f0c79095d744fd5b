"""The embedded agent: bundled tasks in a virtual shell. No command runs on the host."""
