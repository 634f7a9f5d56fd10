total_steps: 1_000_000
epochs: 10
num_minibatches: 8
entropy_coef: 0.0
reward_norm: true
obs_norm: true
