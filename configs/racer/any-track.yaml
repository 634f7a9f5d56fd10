# A driver for tracks that it has not seen: no curriculum, and generated tracks beside the ten.
based_on: curriculum
generated_tracks: 50
curriculum: false
total_steps: 400_000
num_envs: 128
num_steps: 32
epochs: 2
num_minibatches: 16
optimiser: soap
learning_rate: 1.0e-3
anneal_lr: true
patch_size: 4
channels: [16, 16]
block_units: [0, 0]
image_features: 64
eval_interval: 200_000
video_interval: 0
checkpoint_interval: 0
off-policy:
  num_envs: 8
