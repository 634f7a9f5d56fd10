# Shows that everything works. Too short for a promotion.
total_steps: 20_480
eval_episodes: 4
dqn:
  replay_size: 10_000
