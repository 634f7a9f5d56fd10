# For Brax and MuJoCo Playground, whose steps are cheap only in batches.
total_steps: 2_000_000
num_envs: 128
num_steps: 16
epochs: 2
num_minibatches: 4
optimiser: soap
learning_rate: 3.0e-3
adam_eps: 1.0e-8
start_log_std: -0.5
log_interval: 50_000
eval_interval: 0
eval_episodes: 64
