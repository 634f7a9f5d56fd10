"""Throughput and learning benchmarks."""
