"""How modules are found: under the names that they once had, and beside a user's of one name."""
