# For Brax and MuJoCo Playground.
total_steps: 2_000_000
num_envs: 16  # Episodes of a fixed length all start together, so with more, few updates see a start.
num_steps: 128
epochs: 2
num_minibatches: 4
optimiser: soap
learning_rate: 3.0e-3
adam_eps: 1.0e-8
start_log_std: -0.5
log_interval: 50_000
eval_interval: 0
eval_episodes: 64
