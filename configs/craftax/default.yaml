total_steps: 1_000_000
num_envs: 32
num_steps: 64
epochs: 1
num_minibatches: 8
optimiser: soap
learning_rate: 4.0e-3
adam_eps: 1.0e-8
anneal_lr: true
gamma: 0.95  # The first achievements are all near. A long run needs a longer horizon.
gae_lambda: 0.7
forecast_coef: 1.0
layer_norm: true
encoder_sizes: [128]
sparse_inputs: true
head_sizes: [128]
activation: relu
obs_norm: false  # The view is one-hot, and a rare block would be magnified.
log_interval: 25_000
eval_interval: 0
eval_episodes: 64
eval_actions: sampled  # A greedy agent gets stuck on the first wall.
