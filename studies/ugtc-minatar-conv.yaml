# UGTC against PPO and PQN, with a torso and a budget at which all learn well: see docs/results/ugtc.md.
envs: [Asterix-MinAtar, Breakout-MinAtar]
num_seeds: 4
metric: train
track: [mean_gate]
settings:
  total_steps: 5M
  # The torso of Young and Tian (2019), which PQN's preset has too.
  conv_channels: [16]
  conv_sizes: [3]
  conv_strides: [1]
  encoder_sizes: [128]
  log_interval: 100_000
  eval_episodes: 0
  checkpoint_interval: 0
  keep_checkpoints: 1
shared: &shared  # As in UGTC's reference: heads on one encoder, three epochs, and its conventions.
  head_sizes: [32]
  epochs: 3
  advantage_norm: rollout
  bootstrap_time_limits: false
  learning_rate: 3e-3
methods:
  UGTC: {<<: *shared, algo: ugtc}
  Gate 0.5: {<<: *shared, algo: ugtc, gate_sharpness: 0}
  PPO 0.95: {<<: *shared, algo: ppo, gae_lambda: 0.95}
  PPO 0.99: {<<: *shared, algo: ppo, gae_lambda: 0.99}
  PQN: {algo: pqn}
