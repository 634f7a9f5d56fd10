"""Training on an environment that is stepped from Python."""
