# The most score for a CPU's time, on easy's task: a small network, and one pass of SOAP over short rollouts.
based_on: easy
engine: envpool  # It starts sooner, and these agents score alike on either's frames.
total_steps: 1_000_000
num_envs: 32
num_steps: 64
epochs: 1
optimiser: soap
learning_rate: 3.0e-3
anneal_lr: true
adam_eps: 1.0e-8
max_grad_norm: 1.0
gamma: 0.99
gae_lambda: 0.85
advantage_norm: "off"  # Standardised, the noise of a rollout with no reward would outweigh the value loss.
entropy_coef: 0.002
value_coef: 0.7
forecast_coef: 1.0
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
position_features: 16
log_interval: 16_384
eval_interval: 0
ppg:  # Eight forward passes a step, where the published settings take 45.
  critic: detached
  auxiliary_epochs: 1
  auxiliary_minibatches: 8

dcpg:  # Phases of 16,384 steps, since the value learns nothing before the first.
  phase_updates: 8
  auxiliary_epochs: 2
  auxiliary_minibatches: 8
