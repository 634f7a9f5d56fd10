# Shows how a study works, in a minute or two. It is too short to say anything about the methods.
envs: [CartPole-v1]
num_seeds: 4
metric: train
track: [mean_gate]
settings:
  total_steps: 40_960
  log_interval: 0
  eval_episodes: 0
tune:
  learning_rate: [3e-4, 3e-3]
methods:
  PPO: {algo: ppo}
  UGTC: {algo: ugtc, uncertainty_start: first-rollout}
