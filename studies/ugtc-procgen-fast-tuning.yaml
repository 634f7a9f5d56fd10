# Chooses the traces of ugtc-procgen-fast.yaml: three tries for each method, on other games and another seed.
envs: [fruitbot, starpilot]
preset: fast
seed: 101
num_seeds: 1
metric: train
together: always  # So that a game is compiled once for each method.
track: [mean_gate, gate_std]
settings:
  engine: jax
  total_steps: 500_000
  eval_episodes: 0
methods:
  PPO 0.70: {algo: ppo, gae_lambda: 0.7}
  PPO 0.85: {algo: ppo, gae_lambda: 0.85}
  PPO 0.95: {algo: ppo, gae_lambda: 0.95}
  UGTC 0.50 0.90: {algo: ugtc, lambda_fast: 0.5, lambda_slow: 0.9}
  UGTC 0.70 0.95: {algo: ugtc, lambda_fast: 0.7, lambda_slow: 0.95}
  UGTC 0.80 0.99: {algo: ugtc, lambda_fast: 0.8, lambda_slow: 0.99}
