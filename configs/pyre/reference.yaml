# The NumPy trainer of openenv-pyre, with its faults: 120 episodes, five for each update.
based_on: v1
encoding: reference
history_length: 4
rewards: reference
action_mask: reference
difficulty_schedule: [easy, medium]
eval_difficulty: [medium]
advance_by: schedule
replay_frac: 0.0
seed: 7
whole_episodes: true
total_steps: 24_000
num_envs: 5
gamma: 0.99
gae_lambda: 0.95
reward_norm: false
encoder_sizes: [256, 128]
sparse_inputs: true
encoder_activation: tanh
head_sizes: []
init: glorot-normal
log_interval: 0
eval_interval: 4000
eval_episodes: 5
<<: &update
  num_steps: 200
  epochs: 3
  minibatch_size: 256
  learning_rate: 3.0e-4
  anneal_lr: false
  adam_eps: 1.0e-8
  max_grad_norm: 1.0
  entropy_coef: 0.0
  advantage_norm: rollout
a2c: *update
