# A rehearsal of ugtc-procgen.yaml on a CPU: every game, a small network, and too few steps to learn.
envs: [bigfish, bossfight, caveflyer, chaser, climber, coinrun, dodgeball, fruitbot,
       heist, jumper, leaper, maze, miner, ninja, plunder, starpilot]
preset: reference
num_seeds: 2
track: [mean_gate, gate_std]
settings:
  engine: jax
  total_steps: 256
  num_envs: 4
  num_steps: 32
  eval_episodes: 1
  eval_interval: 0
  channels: [16]
  image_features: 32
methods:
  UGTC: {algo: ugtc}
  PPO 0.95: {algo: ppo, gae_lambda: 0.95}
