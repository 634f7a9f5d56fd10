# An untuned starting point for image environments other than Procgen.
total_steps: 1_000_000
epochs: 3
learning_rate: 2.5e-4
head_sizes: []
init: glorot
dqn:
  layer_norm: false
off-policy:
  replay_size: 100_000
  batch_size: 64
  head_sizes: [256, 256]
