# The most score in 5M steps: fast, with two frames, a wider trunk and two passes over larger rollouts.
based_on: fast
engine: jax
total_steps: 5_000_000
frame_stack: 2
num_envs: 64
epochs: 2
channels: [16, 32, 64, 64]
block_units: [0, 1, 1, 0]
log_interval: 65_536
