epochs: 10
num_minibatches: 8
entropy_coef: 0.0
# With one gradient step for each rollout, the general network learns nothing on Pendulum.
a2c:
  num_envs: 8
  learning_rate: 2.0e-3
  gae_lambda: 0.9
  activation: relu
  layer_norm: true
