# The hybrid network and the settings of dzaczek/slbot. Its budget is in episodes, and has no end
# in practice.
based_on: v1
matrix_size: 128
total_steps: 10_000_000
num_envs: 1
conv_channels: [32, 64, 64, 64]
merge_sizes: [512]
head_sizes: [256]
init: he-fan-out
obs_norm: false
log_interval: 1000
dqn:
  num_steps: 50
  learning_rate: 1.0e-4
  anneal_lr: false
  weight_decay: 1.0e-5
  warmup_ticks: 2000
  max_grad_norm: 0.5
  target_interval: 1000
  learning_starts: 0
  epsilon_ticks: 8000
  boost_after: 500
