"""What the proxy recorded, read back as runs."""
