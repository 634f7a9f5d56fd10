"""Demonstrations as the steps that a batch of environments would have given."""

from typing import Any

import jax
import numpy as np

from jaxrl.core.environment import Step
from jaxrl.core.spaces import Spec
from jaxrl.parts.demonstrations.file import Demonstrations
from jaxrl.support.errors import UserError


def as_steps(data: Demonstrations, spec: Spec, num_envs: int) -> tuple[Any, Any, Any, Step]:
    """[time, environment] observations, masks, actions and steps.

    A file lacks what followed an episode's last action. At a time limit that step is left out, and
    its observation is the final one.
    """
    if data.spec.outline() != spec.outline():
        raise UserError(f"{data.path} has {data.spec.outline()}, and the task {spec.outline()}.")
    chunks = list(data.read())
    columns = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    last, cut = columns["length"].cumsum() - 1, columns["truncated"]
    rows = np.setdiff1d(np.arange(data.steps), last[cut])
    rows = rows[: len(rows) - len(rows) % num_envs].reshape(num_envs, -1).T
    terminated, truncated = np.isin(rows, last[~cut]), np.isin(rows + 1, last[cut])
    truncated[-1] = ~terminated[-1]  # Where a share ends, the environment's own steps may follow.
    following = np.where(terminated, rows, rows + 1)

    def seen(rows: np.ndarray) -> tuple[Any, Any]:
        parts = [x[rows] for name, x in columns.items() if name.startswith("obs")]
        mask = columns["mask"][rows] if spec.masked else None
        return jax.tree.unflatten(jax.tree.structure(spec.observation), parts), mask

    (final_obs, final_mask), unused = seen(following), np.zeros(rows.shape)
    step = Step(None, columns["reward"][rows], terminated, truncated, final_obs, unused, unused)
    return *seen(rows), columns["action"][rows], step._replace(final_mask=final_mask)
