"""Logs, curves, videos, the summary and W&B."""
