# Laid over MinAtar's, which five of its six games are.
encoder_sizes: [128]
head_sizes: [64]
