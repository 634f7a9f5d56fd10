# Laid over MinAtar's, which five of its six games are. With no convolution, Breakout stalls at 15.
epochs: 3
learning_rate: 3.0e-3
conv_channels: [16]
conv_sizes: [3]
conv_strides: [1]
encoder_sizes: [128]
head_sizes: [32]
eval_interval: 0
