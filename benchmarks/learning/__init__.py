"""What `python -m benchmarks.learning` checks."""
