total_steps: 10_000_000
num_envs: 64
num_minibatches: 8
activation: relu
log_interval: 50_000
eval_interval: 1_000_000
checkpoint_interval: 5_000_000
obs_norm: false  # The planes are already 0 or 1.
