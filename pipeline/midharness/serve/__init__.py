"""The proxy, which puts a verifier in front of any agent."""
