"""Training on a JAX environment, whose rollout and update are one program."""
