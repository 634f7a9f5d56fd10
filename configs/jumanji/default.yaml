total_steps: 2_000_000
num_envs: 128
num_steps: 32
epochs: 2
num_minibatches: 8
embedding_size: 4
merge_sizes: [128, 128]
head_sizes: []
log_interval: 50_000
eval_interval: 0
eval_actions: sampled  # A greedy agent may repeat a move that changes nothing.
