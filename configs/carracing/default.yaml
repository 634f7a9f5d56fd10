# Sized for a short run on a CPU.
total_steps: 50_000
num_envs: 16
num_steps: 128
epochs: 3
num_minibatches: 16
learning_rate: 5.0e-4
gamma: 0.98
entropy_coef: 0.0
channels: [16, 16, 16]
image_features: 128
head_sizes: []
init: glorot
start_log_std: -1
start_action: [0, 0.1, -0.5]  # Steering, throttle and brake: begin with the brake off.
log_interval: 0
eval_interval: 0
eval_episodes: 10
off-policy:  # Untuned.
  num_envs: 4
  replay_size: 50_000
  batch_size: 64
  head_sizes: [256, 256]
