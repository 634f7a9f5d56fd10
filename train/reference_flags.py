"""The flags of the scripts that this project replaces."""

# A pure rename just works.
RENAMED = {
    "env_name": "env",
    "total_timesteps": "total_steps",
    "lr": "learning_rate",
}

# Any other is refused with its replacement.
REPLACED = {
    "batch_size": "--num-minibatches, the number of minibatches in a rollout",
    "rollout_steps": "--num-steps, which counts the steps of each environment",
}
