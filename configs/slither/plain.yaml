# The reference's other network, which sees only the matrix.
based_on: reference
sectors: false
conv_channels: [32, 64, 64]
conv_sizes: [8, 4, 3]
conv_strides: [4, 2, 1]
merge_sizes: []
head_sizes: [512]
