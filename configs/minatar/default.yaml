total_steps: 10_000_000
num_envs: 64
num_minibatches: 8
activation: relu
log_interval: 50_000
eval_interval: 1_000_000
checkpoint_interval: 5_000_000
obs_norm: false  # The planes are already 0 or 1.
dqn:  # The network of Young and Tian (2019).
  total_steps: 2_000_000
  num_envs: 32
  conv_channels: [16]
  conv_sizes: [3]
  conv_strides: [1]
  encoder_sizes: [128]
  head_sizes: []
  layer_norm: false
  epsilon_end: 0.02
  exploration_fraction: 0.1
  learning_starts: 5000
  eval_interval: 500_000
pqn:  # The settings of Gallici et al. (2024).
  num_envs: 128
  num_steps: 32
  num_minibatches: 32
  epochs: 2
  conv_channels: [16]
  conv_sizes: [3]
  conv_strides: [1]
  encoder_sizes: [128]
  head_sizes: []
