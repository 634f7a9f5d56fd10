# Shows that everything works. Too short to learn much.
total_steps: 20_480
eval_episodes: 8
final_episodes: 2
dqn:
  replay_size: 20_000
bc:
  record_episodes: 100
dt:
  record_episodes: 100
