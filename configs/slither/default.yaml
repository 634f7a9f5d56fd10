# The hybrid network, narrowed for a CPU. DQN reads only its sectors.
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
mass_cost: even  # Otherwise it learns to burn all that it eats, and is too short for stage 6.
least_discount: 0.98
dqn:
  unread_parts: [matrix]  # It makes each step several times dearer, and stage 6 takes millions.
  merge_sizes: []
  head_sizes: [64]
  layer_norm: true
  total_steps: 6_000_000
  num_envs: 128
  num_steps: 32
  replay_size: 500_000
  batch_size: 128
  n_step: 5
  learning_rate: 1.0e-3
  warmup_ticks: 100
  target_interval: 100
  epsilon_end: 0.003  # Episodes last thousands of steps, and one random turn can end them.
  epsilon_ticks: 500
  value_limit: 500
