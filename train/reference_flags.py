"""The flags of the scripts that this project replaces."""

from collections.abc import Container
from typing import Any

from jaxrl.support.errors import UserError

# A pure rename just works.
RENAMED = {
    "env_name": "env",
    "total_timesteps": "total_steps",
    "lr": "learning_rate",
    "ppo_epochs": "epochs",
    "clip_eps": "clip",
    "ent_coef": "entropy_coef",
    "eval_interval_steps": "curriculum_interval",
    "update_every": "num_envs",
    "update_epochs": "epochs",
}

# Any other is refused with its replacement.
REPLACED = {
    "batch_size": "--num-minibatches, the number of minibatches in a rollout",
    "rollout_steps": "--num-steps, which counts the steps of each environment",
    "vf_coef": "--value-coef, at twice the value, since it weighs half the squared error",
    "checkpoint_dir": "--run-dir, which holds checkpoints/",
    "video_dir": "--run-dir, which holds videos/",
    "threshold": "greedy trials, every --curriculum-interval steps",
    "window": "greedy trials, every --curriculum-interval steps",
    "compile": "nothing: every run is compiled",
    "output": "--run-dir, which holds the model and all else",
    "save_metrics": "nothing: the run folder always holds episodes.csv",
    "save_graph": "nothing: the run folder always holds episodes.png and episodes.svg",
}


def renamed(values: dict[str, Any], own: Container[str] = ()) -> dict[str, Any]:
    """A file's settings under our names, unless they are a user's `own` fields."""
    renames = {theirs: ours for theirs, ours in RENAMED.items() if theirs not in own}
    for theirs, ours in renames.items():
        if theirs in values and ours in values:
            raise UserError(f"{ours} is set twice, once as {theirs}.")
    return {renames.get(name, name): value for name, value in values.items()}
