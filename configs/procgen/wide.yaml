# For an accelerator: enough environments to keep one busy, with the trunk and the optimiser of fast.
based_on: easy
engine: jax
total_steps: 3_000_000
num_envs: 1024
num_steps: 16
epochs: 1
num_minibatches: 16
optimiser: soap
learning_rate: 6.0e-3
adam_eps: 1.0e-8
gamma: 0.97
gae_lambda: 0.9
value_coef: 4.0
lambda_slow: 0.95  # This and the next two are for UGTC.
uncertainty_momentum: 0.0
resampled_targets: true
value_clip: null
reward_norm_every: rollout
channels: [16, 16, 32, 64]
block_units: [0, 0, 1, 0]
block_norm: true
contrast_filters: true
pool_padding: both
image_pooling: true
log_interval: 65_536
eval_interval: 0
ppg:  # Eight forward passes a step, where the published settings take 45.
  critic: detached
  auxiliary_epochs: 1
  auxiliary_minibatches: 8

dcpg:  # Phases of 16,384 steps, since the value learns nothing before the first.
  phase_updates: 8
  auxiliary_epochs: 2
  auxiliary_minibatches: 8
