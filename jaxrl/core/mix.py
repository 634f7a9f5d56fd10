"""Several environments with the same spaces, dealt in turn to the rows of one batch."""

import copy
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.environment import Environment, Split, Step
from jaxrl.support.errors import UserError


class Mix(Environment):
    """What a mix of JAX environments and one that is stepped from Python have in common."""

    members: tuple[Environment, ...]
    """Environment i of a batch plays member i modulo their number."""

    def __init__(self, members: Sequence[Environment]) -> None:
        first = members[0]
        for member in members:
            if member.spec != first.spec:
                same = member.spec.outline() == first.spec.outline()
                ours, theirs = (x.spec if same else x.spec.outline() for x in (first, member))
                raise UserError(
                    f"A mix needs the same spaces in all its members, bounds included. "
                    f"{first.name} has {ours}, and {member.name} has {theirs}."
                )
        for one, other in itertools.permutations(members, 2):
            if one.name == other.name and _trains_on_held_out(one, other):
                raise UserError(f"In this mix, {one} trains on the test levels of {other}.")
        names = [re.sub(r"\W+", "_", re.split("[:/]", x.name)[-1]).lower() for x in members]
        self.labels = [f"{x}_{i}" if names.count(x) > 1 else x for i, x in enumerate(names)]
        """The members' names in the logs."""
        self.members, self.spec, self.name = tuple(members), first.spec, ",".join(self.labels)
        self.task_files = tuple(dict.fromkeys(name for x in members for name in x.task_files))
        for name in ("frame_stack", "success_stat", "task_name", "video_stride", "video_fps"):
            if len({getattr(member, name) for member in members}) == 1:
                setattr(self, name, getattr(first, name))

    @property
    def task_range(self) -> range | None:
        """Where its members do not share theirs, a step's task is its member's number."""
        shared = {member.task_range for member in self.members}
        return shared.pop() if len(shared) == 1 else None

    @property
    def has_test_levels(self) -> bool:
        return all(member.has_test_levels for member in self.members)

    def with_split(self, split: Split) -> Self:
        """Unless all have test levels, all play their training levels, and are scored as that."""
        played = split if self.has_test_levels else "train"
        return self.with_each(lambda member: member.with_split(played))

    def with_reading(self, reading: int) -> Self:
        return self.with_each(lambda member: member.with_reading(reading))

    def with_each(self, change: Callable[[Any], Environment]) -> Self:
        other = copy.copy(self)
        other.members = tuple(map(change, self.members))
        other.spec = other.members[0].spec
        return other

    def member_stats(self, index: int, returns: Any, own: Mapping[str, Any] | None) -> Any:
        """One member's statistics, with its return and its normalised score under its name."""
        stats = {**(own or {}), f"{self.labels[index]}_return": returns}
        if span := self.members[index].score_range:
            stats[f"{self.labels[index]}_score"] = (returns - span[0]) / (span[1] - span[0])
        return stats

    def joined_steps(self, steps: Mapping[int, Step], actions: Any, order: np.ndarray) -> Step:
        """The members' steps as one. Row i of the result is row `order[i]` of them end to end."""
        xp = jnp if isinstance(actions, jax.Array) else np
        if len({step.discount is None for step in steps.values()}) > 1:
            raise UserError("In a mix, either all members set their own discount or none does.")
        stats = with_same_names(
            [self.member_stats(i, x.episode_return, x.episode_stats) for i, x in steps.items()]
        )
        overruled = any(step.executed_action is not None for step in steps.values())
        has_lives = any(step.lost_life is not None for step in steps.values())
        rows, filled = np.argsort(order), []
        for (index, step), named in zip(steps.items(), stats, strict=True):
            own, rows = np.split(rows, [len(step.reward)])
            if overruled and step.executed_action is None:
                step = step._replace(executed_action=actions[own])
            if has_lives and step.lost_life is None:
                step = step._replace(lost_life=xp.zeros(len(own), bool))
            if self.task_range is None:
                step = step._replace(task=xp.full(len(own), index, np.int32))
            filled.append(step._replace(episode_stats=named))
        return joined(filled, order)

    def __str__(self) -> str:
        details = {str(member).removeprefix(member.name) for member in self.members}
        return self.name + details.pop() if len(details) == 1 else self.name


def _trains_on_held_out(one: Environment, other: Environment) -> bool:
    """Of two forms of one environment, each of which keeps its own test levels apart."""

    def overlap(trained: Environment, tested: Environment) -> bool:
        a, b = trained.with_split("train").task_range, tested.with_split("test").task_range
        return bool(a and b and max(a.start, b.start) < min(a.stop, b.stop))

    return overlap(one, other) and not (overlap(one, one) or overlap(other, other))


def members_of(env: Environment) -> tuple[Environment, ...]:
    """None, unless it is a mix."""
    return env.members if isinstance(env, Mix) else ()


def with_same_names(stats: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A statistic is NaN in the episodes of the members that lack it."""
    names = dict.fromkeys(name for own in stats for name in own)
    blanks = [np.full(len(next(iter(own.values()))), np.nan, np.float32) for own in stats]
    return [{x: own.get(x, nan) for x in names} for own, nan in zip(stats, blanks, strict=True)]


def joined(parts: Sequence[Any], order: np.ndarray) -> Any:
    def join(*rows: Any) -> Any:
        traced = any(isinstance(x, jax.Array) for x in rows)
        return (jnp if traced else np).concatenate(rows)[order]

    return jax.tree.map(join, *parts)


def dealing_order(members: np.ndarray) -> np.ndarray:
    """Given each row's member, where that row lies when the members' rows are end to end."""
    return np.argsort(np.argsort(members, kind="stable"))
