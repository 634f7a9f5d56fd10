"""Reads a study's file, and spells out its grid as cells that are ready to train."""

import contextlib
import copy
import dataclasses
import itertools
import json
import math
import re
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from envs import registry
from envs.procgen import GAMES
from jaxrl.config.effects import changed_settings, without_effect
from jaxrl.config.factory import check_own_code, checked_agent, make_agent, options_for_choosing
from jaxrl.config.formats import as_known_to
from jaxrl.config.groups import INCIDENTAL, Config
from jaxrl.config.methods import default_config, refuse_foreign
from jaxrl.config.yaml_file import read_settings
from jaxrl.core.environment import Environment
from jaxrl.core.readings import READING
from jaxrl.networks.options import TORSO_SETTINGS
from jaxrl.run.storage.folder import RunFolder
from jaxrl.run.training import Request, make_request
from jaxrl.runners.checks.environment import check_declarations
from jaxrl.runners.settings import RunSettings
from jaxrl.support.errors import UserError
from jaxrl.support.files import checksums
from jaxrl.support.settings import (
    Count,
    Index,
    no_effect,
    option_types,
    override,
    refuse_unknown,
    settings,
    unused_settings,
)
from train.reference_flags import renamed
from train.reporting.style import MAPPINGS, Style

SECTIONS = {"settings": 1, "tune": 1, "methods": 2, "tasks": 2, "figures": 1}
SET_BY_THE_STUDY = ("seed", "num_seeds", "label")
PLACEMENT = ("device", "num_devices")
MOST_CELLS = 10_000
UNASKED = INCIDENTAL - {"eval_episodes"}


@settings
class Outline:
    envs: tuple[str, ...] = ()
    preset: str | None = None
    seed: Index = 1
    num_seeds: Count = 5
    tuning_seed: Index = 1001
    num_tuning_seeds: Count = 2
    metric: Literal["eval", "train"] = "eval"
    track: tuple[str, ...] = ()
    """Columns of train.csv to plot."""
    together: Literal["auto", "always", "never"] = "auto"
    """Whether cells that differ only in float settings train under one vmap."""


@dataclasses.dataclass(frozen=True)
class Cell:
    """The seeds of a method on a task: one run folder, and one more each time that they grew."""

    name: str
    """Its path within the study's folder."""
    method: str
    choice: str
    """The values of the tuned settings, in words."""
    request: Request
    asked: dict[str, Any]
    """What the file says of it that affects the result."""
    task: str = ""
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Those of `choice`."""
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    """The checksums of its task's files, as they were when the study was read."""

    def part(self, first: int, count: int) -> "Cell":
        """Some of its seeds. Those that were added later have a folder beside the first."""
        seeds = {"seed": first, "num_seeds": count}
        request = dataclasses.replace(self.request, config=self.request.config.override(seeds))
        name = self.name if first == self.request.config.run.seed else f"{self.name}@{first}"
        return dataclasses.replace(self, name=name, request=request, asked=self.asked | seeds)


class Task(NamedTuple):
    name: str
    entry: registry.Entry
    options: dict[str, Any]


class Beginning(NamedTuple):
    reading: int = READING
    stored: Mapping[str, Any] = {}
    """The settings of its oldest run."""

    def find(self, name: str, options: dict[str, Any]) -> registry.Entry:
        return registry.find(name, options.get("env_options") if self.reading > 2 else ())

    def preset(self, entry: registry.Entry, name: str | None) -> dict[str, Any]:
        return as_known_to(self.stored, entry.preset(name, self.reading))


@dataclasses.dataclass(frozen=True)
class Grid:
    outline: Outline
    tuning: list[Cell]
    candidates: list[list[Cell]]
    """For each environment and method, a cell for every choice. Only the best one is trained."""
    style: Style = dataclasses.field(default_factory=Style)
    reading: int = READING
    """That of the release in which it began, whose presets it keeps."""

    def __len__(self) -> int:
        return len(self.tuning) + len(self.candidates)


class StudyFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._values = read_settings(path, sections=SECTIONS, inner=("tune",), named=MAPPINGS)

    def placement(self) -> list[RunSettings]:
        """Each method's `device` and `num_devices`, which must be known before `grid` traces."""
        shared, methods = (self._values.get(name, {}) for name in ("settings", "methods"))
        with self._named_in_errors():
            return [
                override(RunSettings(), {k: x for k, x in (shared | own).items() if k in PLACEMENT})
                for own in methods.values()
            ]

    def grid(self, out: Path | None = None) -> Grid:
        """Every cell is checked now, so that a mistake does not wait for its turn.

        A study that has begun in `out` keeps the presets that it began with.
        """
        with self._named_in_errors():
            return _spell_out(copy.deepcopy(self._values), _beginning(out) if out else Beginning())

    @contextlib.contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from None


def _beginning(out: Path) -> Beginning:
    runs = [RunFolder(path.parent) for path in out.glob("*/*/*/**/run.json")]
    oldest = min(runs, key=lambda run: run.identity()["reading"], default=None)
    reading = oldest.identity()["reading"] if oldest else READING
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):  # `Results` says why.
        reading = min(reading, json.loads((out / "results.json").read_bytes()).get("reading", 2))
    return Beginning(reading, read_settings(oldest.config) if oldest else {})


def _spell_out(values: dict[str, Any], begun: Beginning) -> Grid:
    for name in values.keys() & default_config("ppo").values().keys() - {*SET_BY_THE_STUDY}:
        raise UserError(f"{name} belongs under `settings`.")
    refuse_unknown(values, Outline, dataclasses.make_dataclass("_", [(x, dict) for x in SECTIONS]))
    outline = override(Outline(), values)
    shared, tune, methods = (values.get(name, {}) for name in ("settings", "tune", "methods"))
    if not (outline.envs or values.get("tasks")) or not methods:
        raise UserError("A study needs `envs`, a list, and `methods`, each with its `algo`.")
    network = {"network": shared.pop("network")} if "network" in shared else {}
    methods = {name: network | own for name, own in methods.items()}
    own_tunes = {name: own.pop("tune", {}) for name, own in methods.items()}
    configs = {name: _default_config(name, own) for name, own in methods.items()}
    methods = {name: renamed(own, configs[name].values()) for name, own in methods.items()}
    fields = {name for config in configs.values() for name in config.values()}
    shared, tune = renamed(shared, fields), _lists(tune, fields)
    own_tunes = {name: _lists(own, fields) for name, own in own_tunes.items()}
    tasks = _tasks(outline, values.get("tasks", {}), begun)
    _check_sections(outline, shared, tune, len(tasks) * len(methods), "`settings`")
    for name, own in methods.items():
        _check_sections(outline, own, own_tunes[name], len(tasks), f"{name}'s settings")
    entries = [task.entry for task in tasks]
    _require_distinct([task.name for task in tasks], "environments")
    _require_distinct(list(methods), "methods")
    groups = [group for config in configs.values() for group in config.groups.values()]
    groups += [entry.options for entry in entries]
    known = {name for group in groups for name in option_types(group)}
    refuse_foreign(shared | tune, known, registry.families_with)
    refuse_unknown(shared | tune, *groups)

    final = {"seed": outline.seed, "num_seeds": outline.num_seeds}
    trial = {"seed": outline.tuning_seed, "num_seeds": outline.num_tuning_seeds}
    made = dict[tuple[str, str], Environment]()

    def cells_of(
        task: Task, method: str, untuned: Container[str] = (), tunes: bool = False
    ) -> list[Cell]:
        """One for each choice."""
        known, own = {*option_types(task.entry.options), *configs[method].values()}, methods[method]
        if configs[method].torso:
            known -= set(TORSO_SETTINGS)
        given = {name: x for name, x in shared.items() if name in known} | task.options | own
        tried = {k: x for k, x in tune.items() if k in known and k not in own | task.options}
        tried = {k: x for k, x in (tried | own_tunes[method]).items() if k not in untuned}
        if math.prod(map(len, tried.values())) > MOST_CELLS:
            raise UserError(f"{method} has more than {MOST_CELLS:,} choices to tune.")
        choices = [dict(zip(tried, x, strict=True)) for x in itertools.product(*tried.values())]
        given |= trial if tunes else final
        return [_cell(made, task, outline, begun, method, given, x, tunes) for x in choices]

    pairs = list(itertools.product(tasks, methods))
    candidates = [cells_of(*pair) for pair in pairs]
    for cells in candidates:
        _check_own_code(cells[0])
        _require_distinct([cell.choice for cell in cells], "values to tune")
    untuned: dict[str, Container[str]] = dict.fromkeys(methods, ())
    if begun.reading == READING:  # What an earlier release accepted still opens.
        for name in [x for own in (tune, *own_tunes.values()) for x in own if x in INCIDENTAL]:
            raise UserError(f"{name} does not change what is learnt, so it cannot be tuned.")
        by_method = {
            m: [x for cells in candidates for x in cells if x.method == m] for m in methods
        }
        everywhere = [*shared, *tune, *(name for task in tasks for name in task.options)]
        _require_effect(everywhere, [cell for cells in candidates for cell in cells], "")
        for method, cells in by_method.items():
            _require_effect([*methods[method], *own_tunes[method]], cells, f"{method}: ")
            untuned[method] = [name for name in tune if _why_unused(name, cells)]
    for index, (task, method) in enumerate(pairs):
        if untuned[method]:
            candidates[index] = cells_of(task, method, untuned[method])
    tuning = [
        cell
        for (task, method), cells in zip(pairs, candidates, strict=True)
        if len(cells) > 1
        for cell in cells_of(task, method, untuned[method], tunes=True)
    ]
    style, names = Style.read(values.get("figures", {})), [cells[0].task for cells in candidates]
    style.check(list(methods), names)
    return Grid(outline, tuning, candidates, style, begun.reading)


def _require_effect(names: list[str], cells: list[Cell], whose: str) -> None:
    for name in names:
        if reason := _why_unused(name, cells):
            raise UserError(f"{whose}{no_effect(name, reason)}")


def _why_unused(name: str, cells: list[Cell]) -> str | None:
    """None if it changes any of the cells, or has its usual value in all."""
    reason = None
    for cell in cells:
        env, plan = cell.request.env, cell.request.plan
        assert plan
        if name in option_types(env.options) and name in cell.asked:
            usual = override(type(env.options)(), env.preset)
            if getattr(env.options, name) == getattr(usual, name):
                continue
            reason = unused_settings(env.options).get(name)
        elif name in plan.chosen and name in changed_settings(plan, env):
            reason = without_effect(plan, env, [name]).get(name)
        else:
            continue
        if not reason:
            return None
    return reason


def _lists(tune: Any, fields: set[str]) -> dict[str, list[Any]]:
    return {name: x if isinstance(x, list) else [x] for name, x in renamed(tune, fields).items()}


def _tasks(outline: Outline, named: dict[str, Any], begun: Beginning) -> list[Task]:
    tasks = [Task(entry.name, entry, {}) for entry in map(registry.find, outline.envs)]
    for name, options in named.items():
        if not isinstance(options.get("env"), str):
            raise UserError(f"The task {name} needs one `env`.")
        entry = begun.find((options := dict(options)).pop("env"), options)
        refuse_unknown(options, entry.options, where=f" among the options of {entry.name}")
        tasks.append(Task(name, entry, options))
    return tasks


def _check_sections(
    outline: Outline, shared: dict[str, Any], tune: dict[str, Any], cells: int, where: str
) -> None:
    for name in SET_BY_THE_STUDY:
        if name in shared | tune:
            home = "is a method's name" if name == "label" else "belongs at the top level"
            raise UserError(f"{name} {home}.")
    for name in shared.keys() & tune.keys():
        raise UserError(f"{name} is in both {where} and `tune`.")
    for name, options in tune.items():
        if not 0 < (cells := cells * len(options)) <= MOST_CELLS:
            raise UserError(f"`tune` needs values of {name}, and at most {MOST_CELLS:,} runs.")
    starts = outline.seed, outline.tuning_seed
    ends = outline.seed + outline.num_seeds, outline.tuning_seed + outline.num_tuning_seeds
    if tune and max(starts) < min(ends):
        raise UserError("Settings would be chosen on seeds that are reported. Change tuning_seed.")


def _default_config(name: str, method: dict[str, Any]) -> Config:
    algo, *classes = (method.get(key) for key in ("algo", "estimator", "network"))
    if not isinstance(algo, str) or any(isinstance(x, list) for x in classes):
        raise UserError(f"{name} needs one `algo`, as in `algo: ppo`.")
    return default_config(algo, *classes)


def _cell(
    made: dict[tuple[str, str], Environment],
    task: Task,
    outline: Outline,
    begun: Beginning,
    method: str,
    given: dict[str, Any],
    choice: dict[str, Any],
    tunes: bool = False,
) -> Cell:
    values, entry = given | choice | {"label": method}, task.entry
    algo, estimator = values.pop("algo"), values.pop("estimator", None)
    network = values.pop("network", None)
    options = {name: values.pop(name) for name in option_types(entry.options) if name in values}
    try:
        method_defaults = default_config(algo, estimator, network)
        options = options_for_choosing(method_defaults, entry.options) | options
        # Checking an environment traces it, so cells share one wherever they can.
        if (key := (task.name, json.dumps(options))) not in made:
            if options.get("env_options") != task.options.get("env_options"):
                entry = begun.find(entry.name, options)
            made[key] = entry.make(begun.preset(entry, outline.preset), options)
            check_declarations(made[key])
        request = make_request(made[key], algo, values, estimator, network=network)
        checked_agent(request.config, request.env)
        if outline.metric == "eval" and not request.config.run.eval_episodes:
            raise UserError("eval_episodes is 0, so there is no score. Set `metric: train`.")
    except UserError as error:
        raise UserError(f"{method} on {entry.name}: {error}") from None
    resolved = json.loads(json.dumps(request.values()))
    asked = {name: resolved[name] for name in (*options, *values) if name not in UNASKED}
    asked |= {"algo": request.config.algo, "preset": (outline.preset or "default").lower()}
    if network:
        asked["network"] = network.rpartition(":")[2]
    words = " ".join(f"{name}={resolved[name]}" for name in choice)
    parts = ("tuning", task.name, method, words) if tunes else ("runs", task.name, method)
    mode = resolved.get("distribution_mode") if task.name == entry.name in GAMES else None
    title, chosen = f"{task.name} {mode}" if mode else task.name, {x: resolved[x] for x in choice}
    name, files = "/".join(map(_slug, parts)), checksums(request.env.task_files)
    return Cell(name, method, words, request, asked, title, chosen, files)


def _check_own_code(cell: Cell) -> None:
    config, env = cell.request.config, cell.request.env
    try:
        check_own_code(config, env, make_agent(config, env))
    except UserError as error:
        raise UserError(f"{cell.method} on {cell.request.env.name}: {error}") from None


def _slug(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", text).strip("._")[:200] or "_"


def _require_distinct(names: list[str], kind: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (folder := _slug(name).casefold()) in seen:
            raise UserError(f"Two {kind} would share a folder: {seen[folder]!r} and {name!r}.")
        seen[folder] = name
