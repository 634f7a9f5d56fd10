# The settings of UGTC's reference script for Procgen.
distribution_mode: hard
num_levels: 500
total_steps: 25_000_000
num_envs: 64
num_steps: 256
epochs: 3
num_minibatches: 8
learning_rate: 5.0e-4
anneal_lr: true
gamma: 0.999
advantage_norm: rollout
reward_norm: false
obs_norm: false
bootstrap_time_limits: false  # The benchmark's convention.
head_sizes: [64]
init: torch
log_interval: 0
eval_interval: 1_000_000
eval_episodes: 20
ppg:  # As Cobbe et al. (2021) ran it.
  epochs: 1
  advantage_norm: rollout
  reward_norm: true
  value_coef: 1.0
  value_clip: null
  max_grad_norm: 1.0e+9
  adam_eps: 1.0e-8
  adam_form: pytorch

dcpg:  # As Moon et al. (2022) ran it.
  epochs: 1
  advantage_norm: rollout
  reward_norm: true
  value_coef: 1.0
