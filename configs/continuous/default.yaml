epochs: 10
num_minibatches: 8
entropy_coef: 0.0
