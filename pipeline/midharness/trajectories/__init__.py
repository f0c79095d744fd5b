"""Agents' conversations and actions. `discovery.read_runs` reads them from files."""
