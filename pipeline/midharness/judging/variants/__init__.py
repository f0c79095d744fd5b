"""The kinds of verifier that can be trained."""
