"""What `python -m benchmarks.throughput` times, and how."""
