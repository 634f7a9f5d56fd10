# Shows that everything works, in about a minute.
total_steps: 500_000
eval_interval: 0
