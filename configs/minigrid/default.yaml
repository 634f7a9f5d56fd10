# For Navix and XLand-MiniGrid.
total_steps: 1_000_000
num_envs: 64
num_steps: 32
embedding_size: 4
encoder_sizes: [128]
head_sizes: [64]
activation: relu
obs_norm: false
log_interval: 25_000
eval_interval: 0
eval_actions: sampled  # With part of a grid in view, a greedy agent walks in circles.
