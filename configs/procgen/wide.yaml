# fast, for an accelerator: enough environments to keep one busy, and four times the minibatch.
based_on: fast
engine: jax
total_steps: 3_000_000
num_envs: 1024
num_steps: 16
num_minibatches: 16
learning_rate: 6.0e-3
log_interval: 65_536
