# Sized for two cores: embedded glyphs of a window, and no view of the whole map.
view_size: 7  # A small view carries over better to new maps.
trail_size: 5
embedding_size: 8
embedding_balance: 0.5  # Otherwise one cell of stairs is lost among a hundred of floor.
encoder_sizes: [128]
head_sizes: [64]
activation: relu
obs_norm: false
seed: 0
total_steps: 256_000
num_envs: 16
num_steps: 64
epochs: 3
learning_rate: 1.5e-3
gamma: 0.95
entropy_coef: 0.02
log_interval: 20_000
# The best checkpoint is chosen on seeds of the ID maps that the final evaluation does not use.
keep_best: true
eval_levels: train
eval_actions: sampled
eval_episodes: 112
eval_interval: 130_000
ppo-rnn:
  sequence_length: 16
a2c:
  num_steps: 16
  advantage_norm: minibatch  # Unscaled, a step of progress weighs less than the entropy bonus.
  gamma: 0.9
  gae_lambda: 0.8
  learning_rate: 2.0e-3
  entropy_coef: 0.02
dqn:
  total_steps: 200_000
  eval_interval: 110_000
  gamma: 0.9
  num_steps: 50
  batch_size: 64
  replay_size: 150_000
  learning_starts: 5000
  target_interval: 100
  learning_rate: 1.0e-3
bc:
  <<: &convolved
    embedding_size: 4
    embedding_balance: 0
    part_convs: ["local 16:3:1:0 32:3:2:0"]
  record_episodes: 4000
  epochs: 20
  eval_interval: 420_000
  learning_rate: 2.0e-3
dt:
  record_episodes: 4000
  <<: *convolved
  encoder_sizes: []
  context: 4
  timestep_embeddings: 1  # The episodes of new maps are far longer than any in the data.
  epochs: 6
  learning_rate: 2.0e-3
  batch_size: 64
