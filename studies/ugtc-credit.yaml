# Does UGTC's gate help where credit must travel far? See docs/results/ugtc.md.
tasks:  # In both, only an episode's first action counts.
  Umbrella: {env: UmbrellaChain-bsuite, env_options: {chain_length: 40, n_distractor: 20}}
  Discounting: {env: DiscountingChain-bsuite, env_options: {mapping_seed: 4}}
num_seeds: 16
num_tuning_seeds: 4
track: [mean_gate]
settings:
  total_steps: 1_024_000
  num_envs: 16
  num_steps: 128
  gamma: 1  # Discounted, the late reward would not be the best one.
  # As in UGTC's reference: heads on one shared encoder, three epochs, and its conventions.
  encoder_sizes: [64]
  head_sizes: [32]
  activation: relu
  epochs: 3
  advantage_norm: rollout
  bootstrap_time_limits: false
  log_interval: 10_240
  eval_interval: 0
  eval_episodes: 10_000  # Umbrella's random rewards give an episode a deviation of 6.
  eval_actions: sampled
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
