# Sized for a CPU.
total_steps: 8_000_000
num_envs: 512
num_steps: 32
epochs: 2
num_minibatches: 8
optimiser: soap
learning_rate: 3.0e-3
gamma: 0.99
gae_lambda: 0.7
entropy_coef: 0.005
replay_frac: 0.05  # Easy and medium are learnt in a few updates, and little is forgotten.
obs_norm: false
bootstrap_time_limits: false  # No episode is truncated.
encoder_sizes: [96]
sparse_inputs: true
merge_sizes: [192]
head_sizes: [96]
activation: relu
layer_norm: true
log_interval: 50_000
eval_interval: 2_000_000
eval_episodes: 150
a2c:
  total_steps: 2_000_000
  num_envs: 256
  learning_rate: 2.0e-3
