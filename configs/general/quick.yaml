# Shows that everything works, in seconds.
total_steps: 100_000
eval_interval: 0
