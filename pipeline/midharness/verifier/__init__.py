"""Opening, checking and identifying a verifier, and choosing with it."""
