# Does UGTC's gate help? Arms that differ only in their advantage estimator: see docs/results/ugtc.md.
envs: [Asterix-MinAtar, Breakout-MinAtar, Freeway-MinAtar, SpaceInvaders-MinAtar]
seed: 1
num_seeds: 8
tuning_seed: 1001
num_tuning_seeds: 2
metric: train
track: [mean_gate, gate_std]
settings:
  # 1,000 updates, after which u's first value weighs 0.00004.
  total_steps: 2_048_000
  num_envs: 16
  num_steps: 128
  # As in UGTC's reference: heads on one shared encoder, three epochs, and its conventions.
  encoder_sizes: [64]
  head_sizes: [32]
  epochs: 3
  num_minibatches: 4
  advantage_norm: rollout
  bootstrap_time_limits: false
  compact: true
  sparse_inputs: true
  log_interval: 10_240
  eval_episodes: 0
  keep_checkpoints: 1
tune:
  learning_rate: [1e-3, 3e-3, 1e-2]
methods:
  UGTC: {algo: ugtc}
  UGTC first-rollout: {algo: ugtc, uncertainty_start: first-rollout}
  Gate 0.5: {algo: ugtc, gate_sharpness: 0}
  PPO 0.80: {algo: ppo, gae_lambda: 0.8}
  PPO 0.95: {algo: ppo, gae_lambda: 0.95}
  PPO 0.99: {algo: ppo, gae_lambda: 0.99}
  # Tuning gives UGTC 0.01 by a hair, and all the others 0.003. This shows what that choice is worth.
  UGTC at 0.003: {algo: ugtc, learning_rate: 3e-3}
