"""How our top-level packages are found beside a user's of the same names."""
