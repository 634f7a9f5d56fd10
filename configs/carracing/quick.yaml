# Shows that everything works. Too short to learn to drive.
total_steps: 8192
eval_episodes: 2
