# CleanRL's settings for MuJoCo. PPO's 2,048 steps come from 16 environments, where it has one.
total_steps: 1_000_000
num_envs: 16
num_steps: 128
epochs: 10
num_minibatches: 32
learning_rate: 3.0e-4
value_clip: 0.2
eval_interval: 100_000
eval_episodes: 10
log_interval: 10_000
ppo:
  bootstrap_time_limits: false
  reward_norm_every: step
off-policy:
  num_envs: 1
  obs_norm: false
sac:
  learning_starts: 5000
  critic_learning_rate: 1.0e-3
  density_units: actions
td3:
  learning_starts: 25_000
