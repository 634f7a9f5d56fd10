# Shows that everything works, in a minute or two.
total_steps: 500_000
eval_interval: 0
