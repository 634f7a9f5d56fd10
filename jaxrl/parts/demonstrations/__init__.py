"""Recorded episodes: their file, how they are made, and how they are fed to an agent."""
