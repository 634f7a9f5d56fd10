# PPO as Cobbe et al. (2020) ran it, in easy mode on all levels.
engine: jax  # It draws the original's frames. Scores on EnvPool's differ a little.
distribution_mode: easy
num_levels: 0
test_num_levels: 0
anneal_lr: false
gae_lambda: 0.95
advantage_norm: minibatch
value_clip: 0.2
reward_norm: true
reward_norm_gamma: 0.99  # Its normaliser was never told the agent's 0.999.
reward_norm_every: step
adam_form: tensorflow
pool_padding: after
head_sizes: []
init: glorot
eval_actions: sampled
ppg:  # Its authors' code is PyTorch's, with a normaliser of its own.
  pool_padding: both
  reward_norm_every: rollout
