# The default of the first release, which the runs, data and studies of that release keep to.
based_on: null
# Sized for a CPU.
total_steps: 2_000_000
num_envs: 256
num_steps: 32
epochs: 2
num_minibatches: 8
learning_rate: 1.5e-3
gamma: 0.97
gae_lambda: 0.9
obs_norm: false
bootstrap_time_limits: false  # No episode is truncated.
encoder_sizes: [96]
head_sizes: [96]
activation: relu
log_interval: 50_000
eval_interval: 500_000
eval_episodes: 150
a2c:
  learning_rate: 2.0e-3
