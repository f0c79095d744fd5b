"""Measures on stored states, against the teacher or gold labels."""
