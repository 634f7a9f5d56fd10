"""`--init-from`: starts a run with whichever of another run's tensors fit it."""

import dataclasses
from typing import Any

import numpy as np

from jaxrl.core.errors import UserError
from jaxrl.core.progress import say
from jaxrl.run.storage.checkpoints import Checkpoint, read_latest
from jaxrl.run.storage.folder import RunFolder
from jaxrl.run.storage.named_arrays import Arrays, flatten, unflatten
from jaxrl.runners.state import TrainState

WEIGHTS, TARGET, OPTIMISER = "agent:policy:params:", "agent:target:", "agent:optimiser:"
# These go with the weights, wherever both runs have them.
COMPANIONS = (
    "agent:policy:observation_moments:",
    "agent:policy:collections:",
    "agent:epsilon_clock",
)


@dataclasses.dataclass
class Parent:
    folder: RunFolder
    checkpoints: dict[range, Checkpoint]

    @classmethod
    def open(cls, path: str) -> "Parent":
        folder = RunFolder.existing(path)
        latest = {
            seeds: read_latest(folder.checkpoints_of(seeds)) for seeds in folder.seed_groups()
        }
        if not latest:
            raise UserError(f"{folder.path} has no checkpoint yet to start from.")
        return cls(folder, {seeds: found for seeds, found in latest.items() if found})

    def record(self) -> dict[str, Any]:
        step = next(iter(self.checkpoints.values())).step
        return {"run": str(self.folder.path), "id": self.folder.identity()["id"], "step": step}

    def seed_state(self, state: TrainState, shapes: TrainState, seeds: range) -> TrainState:
        """Each seed starts from the parent's seed of the same number, or else from its first."""
        own, parents = flatten({"agent": state.agent}), [self._arrays(seed) for seed in seeds]
        offered = {
            name: np.stack([parent[name] for parent in parents]) if len(seeds) > 1 else array
            for name, array in parents[0].items()
        }
        online = {
            n.replace(WEIGHTS, TARGET): x for n, x in offered.items() if n.startswith(WEIGHTS)
        }
        offered = online | offered
        fitting = {n for n in own.keys() & offered.keys() if own[n].shape == offered[n].shape}
        fresh, unused = (
            [n.removeprefix(WEIGHTS) for n in arrays if n.startswith(WEIGHTS) and n not in fitting]
            for arrays in (own, offered)
        )
        same_optimiser = all(name in fitting for name in own if name.startswith(OPTIMISER))
        keeps_optimiser = same_optimiser and not fresh and not unused
        kinds: tuple[str, ...] = WEIGHTS, TARGET, *COMPANIONS
        if keeps_optimiser:
            kinds += (OPTIMISER,)
        taken = {name: offered[name] for name in fitting if name.startswith(kinds)}

        count = sum(name.startswith(WEIGHTS) for name in taken)
        say(
            f"From {self.folder.path}: {count} of {count + len(fresh)} tensors, "
            f"{'and' if keeps_optimiser else 'but not'} the optimiser."
        )
        if reshaped := [name for name in fresh if name in unused]:
            say(f"Of another shape there: {', '.join(reshaped)}.")
            unused = [name for name in unused if name not in reshaped]
        for label, names in {"Started afresh": fresh, "Not used": unused}.items():
            if names:
                say(f"{label}: {', '.join(names)}.")
        agent = unflatten(own | taken, shapes.agent, "agent:")
        return state._replace(agent=agent, lagging=None if state.lagging is None else agent)

    def _arrays(self, seed: int) -> Arrays:
        seeds = next((s for s in self.checkpoints if seed in s), next(iter(self.checkpoints)))
        index: Any = (seeds.index(seed) if seed in seeds else 0) if len(seeds) > 1 else ...
        arrays = self.checkpoints[seeds].arrays
        return {name: x[index] for name, x in arrays.items() if name.startswith("agent:")}
