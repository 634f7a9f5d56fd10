"""A policy in formats that need no jaxrl."""
