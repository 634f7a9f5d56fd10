"""The terms of reinforcement learning: spaces, environments, experience and distributions."""
