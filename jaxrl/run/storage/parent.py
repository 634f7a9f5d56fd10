"""`--init-from`: starts a run with all of another run's agent that fits its own."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from jaxrl.run.storage.checkpoints import Checkpoint, read_latest
from jaxrl.run.storage.folder import RunFolder
from jaxrl.run.storage.named_arrays import Arrays, flatten, is_like, unflatten
from jaxrl.runners.state import TrainState
from jaxrl.support.errors import UserError, listed
from jaxrl.support.progress import say

WEIGHTS, TARGET = "policy:params:", "target:"
OPTIMISER = re.compile(r"(.*?(optimi[sz]er|opt_state|(^|[:_])opt)s?)(:|$)")
# These belong to the parent's episodes, and to its budget.
STARTED_AFRESH = re.compile(r"(^|:)(reward_scale:returns|updates|ticks|batches)$|(^|:)replay:")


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

    def seed_state(
        self, state: TrainState, shapes: TrainState, seeds: range, counters: Collection[str] = ()
    ) -> TrainState:
        """Each seed starts from the parent's seed of the same number, or else from its first.

        Of the state's counters, which schedules may go by, it takes only those that are named.
        """
        own, parents = flatten(state.agent), [self._arrays(seed) for seed in seeds]
        stored = {
            name: np.stack([parent[name] for parent in parents]) if len(seeds) > 1 else array
            for name, array in parents[0].items()
        }
        online = {n.replace(WEIGHTS, TARGET): x for n, x in stored.items() if n.startswith(WEIGHTS)}
        offered = online | stored

        def is_wanted(name: str) -> bool:
            array = own[name]
            counts = ":" not in name and array.dtype.kind in "iu" and array.size == len(seeds)
            return name in counters or not (counts or STARTED_AFRESH.search(name))

        def fits(name: str) -> bool:
            return name in own and name in offered and is_like(own[name], offered[name])

        wanted = list(filter(is_wanted, own))
        misfits = [name for name in {*wanted, *stored} if not fits(name)]
        # An optimiser's moments mean something only beside the very weights that it trained.
        other_weights = any(":params:" in name and not _optimiser_of(name) for name in misfits)
        broken = set(map(_optimiser_of, misfits))
        taken = [
            name
            for name in filter(fits, wanted)
            if not ((optimiser := _optimiser_of(name)) and (other_weights or optimiser in broken))
        ]
        if not any(":params:" in name for name in taken):
            raise UserError(f"None of the weights in {self.folder.path} fit this run's network.")
        self._report(own, stored, taken)
        agent = unflatten(own | {name: offered[name] for name in taken}, shapes.agent)
        return state._replace(agent=agent, lagging=None if state.lagging is None else agent)

    def _report(self, own: Arrays, stored: Arrays, taken: list[str]) -> None:
        weights = [name for name in own if name.startswith(WEIGHTS)]
        count = sum(name in taken for name in weights)
        others = _summarised([name for name in taken if name not in weights], own)
        rest = f", and {listed(others)}" if others else ""
        say(f"From {self.folder.path}: {count} of the policy's {len(weights)} tensors{rest}.")
        lists = {
            "Of another shape there": [
                name for name in weights if name in stored and name not in taken
            ],
            "Started afresh": [name for name in own if name not in taken],
            "Not used": [name for name in stored if name not in own],
        }
        for label, names in lists.items():
            if names:
                say(f"{label}: {', '.join(_summarised(names, stored | own))}.")

    def _arrays(self, seed: int) -> Arrays:
        seeds = next((s for s in self.checkpoints if seed in s), next(iter(self.checkpoints)))
        index: Any = (seeds.index(seed) if seed in seeds else 0) if len(seeds) > 1 else ...
        arrays = self.checkpoints[seeds].arrays
        return {
            name.removeprefix("agent:"): x[index]
            for name, x in arrays.items()
            if name.startswith("agent:")
        }


def _optimiser_of(name: str) -> str | None:
    """The path of the optimiser's state that an array is part of."""
    return match[1] if (match := OPTIMISER.match(name)) else None


def _summarised(names: list[str], everything: Iterable[str]) -> list[str]:
    """The policy's weights one by one. Any other part by its name, if all of it is among them."""

    def part_of(name: str) -> str:
        path = name.split(":")
        return ":".join(path[: 1 + (path[0] == "policy")])

    shown = []
    for part, group in itertools.groupby(names, part_of):
        own, whole = list(group), [name for name in everything if part_of(name) == part]
        if f"{part}:" == WEIGHTS:
            shown += [name.removeprefix(WEIGHTS) for name in own]
        elif len(own) < len(whole):
            shown.append(f"{part} ({len(own)} of {len(whole)} tensors)")
        else:
            shown.append(part.removeprefix("policy:"))
    return shown
