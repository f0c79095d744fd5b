"""Buying answers from a paid model: cheaply, once each, and within a budget."""
