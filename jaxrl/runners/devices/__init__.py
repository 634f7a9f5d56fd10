"""Where a run computes: the platform, its hosts, and how work is spread over their devices."""
