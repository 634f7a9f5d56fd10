# NOT RUN. The full study: 320 runs of 25M steps, which needs accelerators.
# All settings are those of UGTC's reference: hard mode, 500 training levels, unseen test levels.
envs: [bigfish, bossfight, caveflyer, chaser, climber, coinrun, dodgeball, fruitbot,
       heist, jumper, leaper, maze, miner, ninja, plunder, starpilot]
preset: reference
num_seeds: 5
track: [mean_gate, gate_std]
settings:
  engine: jax  # A game's five seeds train together.
  total_steps: 25M
  eval_episodes: 256
  eval_interval: 5M
methods:
  UGTC: {algo: ugtc}
  UGTC first-rollout: {algo: ugtc, uncertainty_start: first-rollout}
  PPO 0.95: {algo: ppo, gae_lambda: 0.95}
  PPO 0.99: {algo: ppo, gae_lambda: 0.99}
