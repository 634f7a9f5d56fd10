# Mnih et al.'s (2015) wrappers and network, with CleanRL's settings for PPO and DQN.
episodic_life: true
clip_rewards: true
fire_at_start: steps
conv_channels: [32, 64, 64]
conv_sizes: [8, 4, 3]
conv_strides: [4, 2, 1]
sparse_images: false
image_features: 512
init: orthogonal
total_steps: 10_000_000
num_envs: 8
num_steps: 128
epochs: 4
num_minibatches: 4
learning_rate: 2.5e-4
clip: 0.1
value_clip: 0.1
reward_norm: false
eval_interval: 1_000_000
eval_episodes: 10
ppo:
  bootstrap_time_limits: false
dqn:
  td_loss: squared
  max_grad_norm: 1.0e+9
  num_envs: 4
  num_steps: 250
  init: fan-in
  double: false
  dueling: false
  n_step: 1
  replay_size: 1_000_000
  batch_size: 32
  learning_starts: 80_000
  target_interval: 250
  learning_rate: 1.0e-4
  anneal_lr: false
  epsilon_end: 0.01
  exploration_fraction: 0.1
