# Does a gate that discriminates help on Procgen? See docs/results/ugtc.md.
# Of the games outside its tuning study, these are the eight in which fast gains most with seed 1.
envs: [bigfish, bossfight, caveflyer, coinrun, jumper, leaper, maze, ninja]
preset: fast
seed: 2
num_seeds: 2
metric: train  # Every episode is on a new level, so this is also the test return.
track: [mean_gate, gate_std]
settings:
  engine: jax
  eval_episodes: 0
  # These are the best of ugtc-procgen-fast-tuning.yaml.
  gae_lambda: 0.85
  lambda_fast: 0.5
  lambda_slow: 0.9
methods:
  UGTC: {algo: ugtc}
  Mean gate: {algo: ugtc, estimator: "studies/mean_gate.py:MeanGate"}
  PPO: {algo: ppo}
