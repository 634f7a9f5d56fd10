# The reference's task, sized for a CPU. The run stops as soon as all ten tracks are passed.
based_on: null
total_steps: 2_000_000
num_envs: 32
num_steps: 64
epochs: 3
num_minibatches: 8
learning_rate: 5.0e-4
anneal_lr: false
gamma: 0.98
entropy_coef: 0.0
target_kl: 0.1
channels: [16, 16, 16]
image_features: 32
encoder_sizes: [64, 64]
head_sizes: []
start_log_std: -1
start_action: [0.5, 0]
curriculum_interval: 10_000
log_interval: 0
eval_interval: 50_000
eval_episodes: 20
video_interval: 25_000
checkpoint_interval: 500_000
keep_checkpoints: 5
off-policy:  # Untuned, and slow on a CPU. The quick preset's section is tuned.
  total_steps: 400_000
  num_envs: 8
  num_steps: 125
  replay_size: 100_000
  batch_size: 64
  n_step: 3
  learning_starts: 4000
  head_sizes: [128, 128]
  obs_norm: true
sac:
  temperature: 0.1
  sac_form: stable-baselines3
