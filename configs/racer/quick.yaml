# Scalars only, and thousands of cars.
based_on: curriculum
camera: "off"
total_steps: 50_000_000
num_envs: 2048
num_steps: 32
num_minibatches: 32
learning_rate: 1.0e-3
curriculum_interval: 65_536
eval_interval: 0
video_interval: 0
checkpoint_interval: 0
off-policy:
  total_steps: 400_000
  num_envs: 8
  replay_size: 400_000
  batch_size: 256
  learning_rate: 1.0e-3
  encoder_sizes: []
  curriculum_interval: 10_000
