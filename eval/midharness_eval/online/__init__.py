"""Measures of whole runs: Pass@1 and cost."""
