# How each file differed under readings 1 and 2, which the studies that began then keep to.
# null leaves an entry out.
racer/default: {based_on: curriculum}
minihack/default: {view_size: 13}
procgen/easy: {engine: null, ppg: null}
continuous/mujoco: {ppo: null, sac: {density_units: null}}
atari/atari: {ppo: null, dqn: {td_loss: null, max_grad_norm: null}}
procgen/fast:
  {uncertainty_start: first-rollout, uncertainty_momentum: null, resampled_targets: null,
   gamma: 0.97, gae_lambda: 0.9, value_coef: 4.0, anneal_lr: null, max_grad_norm: null,
   advantage_norm: null, entropy_coef: null, forecast_coef: null, position_features: null}
