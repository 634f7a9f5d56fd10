"""Counts a compiled program's work by phase, and models the time that it would take."""

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.census.hlo import Instruction, Module

BYTES_PER_SECOND, LAUNCH_SECONDS, WAIT_SECONDS = 3e12, 2e-6, 20e-6
COSTLESS = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
COSTLESS |= {"after-all", "add-dependency"}
# Named scopes in the library. The first that an instruction lies in names its phase.
PHASES = "update", "observe", "act", "paint", "environment", "rollout"
ROLLOUT = {"act", "paint", "environment", "rollout"}
# Scopes of loops that mostly take no turn at all.
SELDOM = "late_reset", "deep_sprites", "new_bases"

type Counts = dict[str, dict[str, float]]
"""By phase: `launches`, `bytes`, `waits` for the host, and `collectives` among the launches."""


class Work(NamedTuple):
    scopes: list[str]
    kernel: Instruction
    times: int
    bytes: float
    waits: bool = False

    @property
    def phase(self) -> str:
        named = [name for name in SELDOM if name in self.scopes]
        named += [name for name in PHASES if name in self.scopes]
        return named[0] if named else "other"


def count(text: str) -> Counts:
    counts: Counts = collections.defaultdict(lambda: collections.defaultdict(float))
    for work in all_work(Module(text)):
        totals = counts[work.phase]
        totals["waits" if work.waits else "launches"] += work.times
        totals["bytes"] += work.times * work.bytes
        if re.match(r"all-|reduce-scatter|collective-", work.kernel.operation):
            totals["collectives"] += work.times
    return {phase: {k: round(x) for k, x in totals.items()} for phase, totals in counts.items()}


def total(counts: Counts, what: str, phases: set[str] | None = None) -> float:
    """By default of all that usually runs."""
    return sum(counts.get(phase, {}).get(what, 0) for phase in phases or {*PHASES, "other"})


def modelled_seconds(counts: Counts) -> float:
    """Arithmetic is taken to be free, and no array to be in a cache."""
    costs = {"bytes": 1 / BYTES_PER_SECOND, "launches": LAUNCH_SECONDS, "waits": WAIT_SECONDS}
    return sum(total(counts, what) * cost for what, cost in costs.items())


def all_work(module: Module) -> Iterator[Work]:
    """A loop of unknown length counts as one turn, and a choice as all of its branches."""

    def visit(computation: str, times: int, around: list[str]) -> Iterator[Work]:
        beside = module.computations[computation]
        for kernel in beside.values():
            path = kernel.attribute(r'op_name="([^"]*)"')
            own = [name for name in re.findall(r"\w+", path) if name in (*PHASES, *SELDOM)]
            scopes = around + [name for name in own if name not in around]
            if turns := kernel.attribute(r'"known_trip_count":\{"n":"(\d+)"'):
                yield from visit(kernel.called("body"), times * int(turns), scopes)
            elif kernel.operation == "while":
                opens_seldom = scopes[-1:] != around[-1:] and scopes[-1] in SELDOM
                asking = scopes[:-1] if opens_seldom else scopes
                yield Work(asking, kernel, times, 0, waits=True)
                yield from visit(kernel.called("condition"), times, asking)
                yield from visit(kernel.called("body"), times, scopes)
            elif kernel.operation == "conditional":
                yield Work(scopes, kernel, times, 0, waits=True)
                listed = kernel.attribute(r"(branch_computations=\{[^}]*|true_computation=\S+ \S+)")
                for branch in re.findall(r"%([^\s,]+)", listed):
                    yield from visit(branch, times, scopes)
            elif kernel.operation == "call":
                yield from visit(kernel.called("to_apply"), times, scopes)
            elif kernel.operation not in COSTLESS and not kernel.operation.endswith("-done"):
                yield Work(scopes, kernel, times, module.bytes_moved(kernel, beside))

    return visit(module.entry, 1, [])
