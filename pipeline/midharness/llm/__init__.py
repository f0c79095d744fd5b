"""Models behind one interface, on a server or in process."""
