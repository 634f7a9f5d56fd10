# Shows that everything works, in about a minute on two recent cores. Too short to learn a game.
distribution_mode: easy
total_steps: 49_152
num_envs: 32
num_steps: 64
num_minibatches: 4
eval_interval: 0
eval_episodes: 10
