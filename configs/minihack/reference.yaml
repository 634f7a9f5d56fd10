# The networks and settings of mathisweil/minihack-ReMDM-planner's baselines. The budgets are beyond
# a CPU. Demonstrations, the transformer's labels and the evaluation are the corrected ones.
based_on: v1
map_order: fixed
view_size: 9
global_view: true
pad_glyph: reference
shaping: reference
time_limit: terminates
embedding_size: 0
embedding_balance: 0
part_convs: ["local 16:3:1:1 32:3:1:1", "global 16:5:2:0 32:3:2:0"]
encoder_sizes: []
merge_sizes: [256]
head_sizes: [64, 64]
activation: tanh
precision: float32
total_steps: 5_650_000
num_envs: 8
num_steps: 2048
epochs: 10
minibatch_size: 64
learning_rate: 3.0e-4
anneal_lr: false
gamma: 0.99
entropy_coef: 0
value_coef: 1.0  # Of half the squared error.
reward_norm: false
eval_actions: greedy
eval_episodes: 200
eval_interval: 10_000
ppo-rnn:
  lstm_size: 256
  separate_lstms: true
  num_steps: 128
  sequence_length: 128
  minibatch_size: 128
a2c:
  num_steps: 5
  advantage_norm: "off"
  optimiser: rmsprop
  learning_rate: 7.0e-4
  anneal_lr: false
  gae_lambda: 1.0
  entropy_coef: 0
  value_coef: 1.0
dqn:
  activation: relu
  init: fan-in
  double: false
  dueling: false
  n_step: 1
  replay_size: 100_000
  batch_size: 32
  learning_starts: 100
  learning_rate: 1.0e-4
  anneal_lr: false
  num_steps: 100
  train_interval: 4
  target_interval: 1250
  exploration_fraction: 0.1
bc: &imitation
  record_episodes: 20_000
  epochs: 50
  batch_size: 256
  learning_rate: 3.0e-4
  anneal_by_epoch: true
  eval_interval: 0
dt:
  <<: *imitation
  init: fan-in
  merge_sizes: []
  context: 64
  timestep_embeddings: 200
  token_size: 256
  transformer_layers: 4
  attention_heads: 4
  dropout: 0.1
