"""A run's settings, resolved in one place, and the agent and trainer that they describe."""
