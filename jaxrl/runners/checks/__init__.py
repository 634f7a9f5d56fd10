"""Holds a user's agent or environment to its contract, before anything compiles."""
