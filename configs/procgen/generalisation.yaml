# The generalisation protocol of Cobbe et al. (2020): train on 200 levels, and test on all.
based_on: easy
num_levels: 200
eval_levels: both
eval_episodes: 100
