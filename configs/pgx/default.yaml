# Laid over MinAtar's, which five of its six games are.
num_steps: 64
epochs: 1
num_minibatches: 4
optimiser: soap
learning_rate: 3.0e-3
adam_eps: 1.0e-8
gae_lambda: 0.8
encoder_sizes: [128]
sparse_inputs: true
head_sizes: [64]
eval_interval: 0
