# The published run of curriculum-car-racer, with its faults.
based_on: curriculum
camera: reference
time_limit: terminates
progress: waypoints
lap_rule: distance
priority: all
curriculum_interval: 25_000
seed: 42
total_steps: 300_000_000
num_envs: 16
num_steps: 512
epochs: 10
num_minibatches: 8
learning_rate: 3.0e-4
gamma: 0.99
entropy_coef: 0.01
value_coef: 1.0  # Its 0.5 weighs the whole squared error.
target_kl: 0.1
kl_estimate: k1
precision: float32
reward_norm: false
obs_norm: false
channels: [16, 32, 32]
image_features: 256
encoder_sizes: [32, 32]
start_action: [0.3, 0]
eval_interval: 0
