# The default of the first release, which the runs, data and studies of that release keep to.
based_on: null
# The hybrid network, narrowed for a CPU.
total_steps: 400_000
num_envs: 64
conv_channels: [16, 32, 32, 32]
conv_sizes: [8, 4, 3, 3]
conv_strides: [4, 2, 1, 2]
image_features: 0
encoder_sizes: [128, 128]
encoder_activation: leaky_relu
merge_sizes: [256]
head_sizes: [128]
activation: leaky_relu
obs_norm: true
eval_interval: 0
checkpoint_interval: 0
dqn:
  num_steps: 32
  prioritised: true
  learning_rate: 1.0e-3
  warmup_ticks: 100
  target_interval: 100
  epsilon_end: 0.08
  epsilon_ticks: 500
  value_limit: 500
