"""Other libraries, as scripts that run in their own Python environments."""
