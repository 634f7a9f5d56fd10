# With the library's own defaults, these suit small environments. Without the normalisers the value
# loss swamps the shared gradient limit, and even CartPole fails on some seeds.
reward_norm: true
obs_norm: true
