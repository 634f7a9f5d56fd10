dqn:
  total_steps: 100_000
  replay_size: 50_000
  layer_norm: false
  n_step: 5
  learning_rate: 2.0e-3
  target_interval: 25
  reward_scale: 20  # Keeps errors within the square part of Huber's loss, so that a fall counts.
  eval_interval: 20_000
