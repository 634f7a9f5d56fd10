"""Finds an environment by name. A family's library is imported only when it is needed."""

import contextlib
import dataclasses
import functools
import importlib
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax

import configs
from envs import procgen
from envs.adapters import gymnax_ids, own, suites
from envs.adapters.atari_options import AtariOptions, refuse_familiar_id
from envs.adapters.envpool_batch import import_envpool
from envs.adapters.library_options import LibraryOptions, joined
from envs.adapters.suites.base import SuiteEnv
from envs.adapters.wrapped import as_wrapper, wrapped
from envs.minihack.options import MiniHackOptions
from envs.procgen.options import unused_options
from envs.pyre.options import PyreOptions
from envs.racer.options import RacerOptions
from envs.slither.options import SlitherOptions
from jaxrl.core.environment import Environment, NoOptions, Split
from jaxrl.core.mix import Mix
from jaxrl.core.readings import READING
from jaxrl.core.spaces import Box, Spec
from jaxrl.core.wrapper import Wrapper
from jaxrl.runners.host.mixed_pool import mixed
from jaxrl.support.errors import UserError, suggestion
from jaxrl.support.references import is_reference, reference_to
from jaxrl.support.settings import (
    is_traced,
    no_effect,
    option_types,
    override,
    refuse_unknown,
    refuse_unused,
    values_of,
)


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    build: Callable[[str, Any], Environment]
    """Takes the name and the options."""
    preset_folders: tuple[str, ...]
    """Folders of `configs/`, from the general to the particular."""
    options: Any = dataclasses.field(default_factory=NoOptions)
    fixed: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Settings that the name itself implies, which no preset changes."""
    own: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """A user's environment's own defaults, which a named preset is laid over."""
    complete: bool = False
    """Whether those are all of its defaults, as when a factory returns one of ours."""

    def preset(self, name: str | None, reading: int = READING) -> dict[str, Any]:
        if self.complete and (name or "default").lower() == "default":
            return dict(self.own)
        return configs.load(self.preset_folders, name, self.name, reading, self.own) | {
            **self.fixed
        }

    def make(self, preset: Mapping[str, Any], options: Mapping[str, Any]) -> Environment:
        chosen = override(self.options, {**preset, **options})
        if isinstance(
            chosen, procgen.ProcgenOptions
        ):  # In a mix, one game is enough for an option.
            first, *others = (unused_options(game, chosen) for game in member_names(self.name))
            for option in set(first).intersection(*others):
                raise no_effect(option, first[option])
        env = self.build(self.name, chosen)
        _attach(
            env, chosen, name=self.name, preset=preset, remake=lambda *_: env, set_afterwards=()
        )
        return env


def _attach(env: Environment, options: Any, **attributes: Any) -> None:
    """Through its dict, since a user's class may be frozen. One of ours keeps its own options."""
    if isinstance(options, LibraryOptions):
        inner = [x for x in vars(env).values() if isinstance(x, Environment)]
        files = [*options.files, *(name for each in (env, *inner) for name in each.task_files)]
        attributes["task_files"] = tuple(dict.fromkeys(files))
    if isinstance(env.options, NoOptions | type(options)):
        attributes["options"] = options
    vars(env).update(attributes)


def _import(module: str) -> Any:
    return importlib.import_module(f".{module}", __package__)


def _gymnax(name: str, options: Any) -> Environment:
    _import("adapters.gymnax_stand_ins").import_gymnax()
    env = _import("adapters.gymnax_env").from_id(name, options)
    if name in gymnax_ids.GYMNASIUM_HAS:
        env.remarks = (f"This is gymnax's {name}, not gymnasium/{name} or envpool/{name}.",)
    return env


def _procgen(name: str, options: procgen.ProcgenOptions) -> Environment:
    engine = _import("procgen.jax_env").JaxProcgen if options.engine == "jax" else procgen.Procgen
    return wrapped(engine(name, options), as_wrapper(options.wrapper), options.frame_stack)


def _racer(name: str, options: RacerOptions) -> Environment:
    return _import("racer.env").Racer(name, options)


def _pyre(name: str, options: PyreOptions) -> Environment:
    return _import("pyre.env").Pyre(name, options)


def _slither(name: str, options: SlitherOptions) -> Environment:
    return _import("slither.env").Slither(name, options)


def _minihack(name: str, options: MiniHackOptions) -> Environment:
    return _import("minihack.env").MiniHack(name, options)


def _carracing(name: str, options: LibraryOptions) -> Environment:
    return _envpool(name, "CarRacing-v3", options)


def _envpool(name: str, task: str, options: LibraryOptions) -> Environment:
    if isinstance(options, AtariOptions):
        return _import("adapters.atari").Atari(name, task, options)
    env = _import("adapters.envpool_tasks").EnvPoolTask(name, task, options)
    if (suite := _envpool_module(task).rpartition(".")[2]) in suites.SUITES:
        title = suites.SUITES[suite].title
        env.remarks += (f"This is EnvPool's port. {title}'s own ids start with {suite}/.",)
    return env


def _gymnasium(name: str, env_id: str, options: LibraryOptions) -> Environment:
    return _import("adapters.gymnasium_env").from_id(name, env_id, options)


FAMILIES = {
    "Procgen": procgen.ProcgenOptions,
    "the racer": RacerOptions,
    "Pyre": PyreOptions,
    "Slither": SlitherOptions,
    "MiniHack": MiniHackOptions,
    "MinAtar": gymnax_ids.MinAtarOptions,
    "Atari": AtariOptions,
    "other libraries' environments": LibraryOptions,
}
ENTRIES = [
    Entry("pyre", _pyre, ("pyre",), PyreOptions()),
    Entry("slither", _slither, ("slither",), SlitherOptions()),
    Entry("minihack", _minihack, ("minihack",), MiniHackOptions()),
    Entry("racer", _racer, ("racer",), RacerOptions()),
    Entry("carracing", _carracing, ("carracing",), LibraryOptions()),
    *(Entry(game, _procgen, ("procgen",), procgen.ProcgenOptions()) for game in procgen.GAMES),
    *(
        Entry(name, _gymnax, gymnax_ids.preset_folders(name), gymnax_ids.options_for(name))
        for name in gymnax_ids.IDS
    ),
]


def families_with(option: str) -> list[str]:
    return [family for family, group in FAMILIES.items() if option in option_types(group)]


def options_for(name: str) -> Any:
    """The default options of the environment that a run names, which is not imported."""
    name = member_names(name)[0]
    for entry in ENTRIES:
        if entry.name == name:
            return entry.options
    library, _, _ = name.partition("/")
    return AtariOptions() if library == "envpool" else LibraryOptions()


def member_names(name: str) -> list[str]:
    """Those in a list with commas, or else the one. `procgen` is its 16 games."""
    names = [name] if ":" in name else [each.strip() for each in name.split(",")]
    return [x for each in names for x in (procgen.GAMES if each.lower() == "procgen" else [each])]


def _mix_entry(name: str, env_options: Any) -> Entry:
    first, *_ = entries = [find(each, env_options) for each in member_names(name)]
    for entry in entries:
        if (type(entry.options), entry.fixed) != (type(first.options), first.fixed):
            raise UserError(
                f"{first.name} and {entry.name} take other options, so mix them in Python with "
                "envs.mix, and name the function that does so with --env."
            )

    def build(_: str, options: Any) -> Environment:
        members = [entry.build(entry.name, options) for entry in entries]
        for member, entry in zip(members, entries, strict=True):
            _attach(member, options, name=entry.name)
        return mixed(members)

    names = [entry.name for entry in entries]
    title = "procgen" if names == list(procgen.GAMES) else ",".join(names)
    return dataclasses.replace(first, name=title, build=build)


def find(name: str, env_options: Any = ()) -> Entry:
    """Our own names come first, then EnvPool's, then Gymnasium's. Case does not matter.

    Presets follow from the spaces, which a library's or a factory's `env_options` may change.
    """
    name, passed = name.strip(), override(LibraryOptions(), {"env_options": env_options or ()})
    if len(member_names(name)) > 1:
        return _mix_entry(name, env_options)
    if re.search(r":\w+ *,", name) and is_reference(name):
        raise UserError("Mix your own environments with envs.mix, in a function that --env names.")
    if is_reference(name):
        build = functools.cache(functools.partial(own.from_factory, name))
        return _outside_entry(name, build, build(passed))
    if original := re.fullmatch(r"(?:procgen:)?procgen-(\w+)-v0", name):
        raise UserError(
            f"Procgen's games go by their names.{suggestion(original[1], procgen.GAMES)}"
        )
    if name.endswith(".py"):
        raise UserError(f"Name the class or function in that file too, as in {name}:make_env.")
    known = {entry.name.lower(): entry for entry in ENTRIES}
    if name.lower() in known:
        return known[name.lower()]
    library, _, rest = name.partition("/")
    if _names_a_suite(name):
        return _suite_entry(library.lower(), rest, passed)
    libraries, wanted = (
        ([library.lower()], rest) if library.lower() in LIBRARIES else (list(LIBRARIES), name)
    )
    seen = []
    for library in libraries:
        ids = LIBRARIES[library][0](wanted)
        if found := next((i for i in ids if i.lower() == wanted.lower()), None):
            return _procgen_entry(found) or _library_entry(library, found, passed)
        seen += ids
    atari = [task.lower() for task in seen if _is_atari(task)]
    refuse_familiar_id(wanted, atari)
    hint = suggestion(name, [entry.name for entry in ENTRIES]) or suggestion(wanted, seen)
    hint += f" Atari's game is {wanted}-v5." * (f"{wanted}-v5".lower() in atari)
    for start, suite in (("navix-", "navix"), ("xland-", "xminigrid"), ("minatar-", "pgx")):
        hint = f" Did you mean {suite}/{name}?" if name.lower().startswith(start) else hint
    games = f" Procgen's games are {', '.join(procgen.GAMES)}; other ids look like CartPole-v1."
    raise UserError(f"Unknown environment {name!r}.{hint or games}")


def _envpool_ids(_: str) -> list[str]:
    with contextlib.suppress(UserError):
        return import_envpool().list_all_envs()
    return []


def _gymnasium_ids(wanted: str) -> list[str]:
    """`module:Name-v0` is registered only once Gymnasium imports its module."""
    return [wanted] if ":" in wanted else list(importlib.import_module("gymnasium").registry)


LIBRARIES: dict[str, tuple[Callable[[str], list[str]], Callable[..., Environment]]] = {
    "envpool": (_envpool_ids, _envpool),
    "gymnasium": (_gymnasium_ids, _gymnasium),
}


def _envpool_module(task: str) -> str:
    registration = sys.modules.get("envpool.registration")
    return registration.registry.specs.get(task, [""])[0] if registration else ""


def _is_atari(task: str) -> bool:
    return _envpool_module(task) == "envpool.atari"


def _names_a_suite(name: str) -> bool:
    """EnvPool has ids like Jumanji/Snake-v1 and Craftax/Symbolic-v1, so here the capital counts."""
    if name.startswith(("Jumanji/", "Craftax/")) and name in _envpool_ids(name):
        return False
    return name.partition("/")[0].lower() in suites.SUITES


def _suite_entry(suite: str, wanted: str, passed: LibraryOptions) -> Entry:
    ids = suites.ids(suite)
    if not (found := next((i for i in ids if i.lower() == wanted.lower()), None)):
        hint = suggestion(wanted, ids) or f" Its ids look like {suite}/{ids[0]}."
        raise UserError(f"{suites.SUITES[suite].title} has no environment {wanted!r}.{hint}")
    build = functools.cache(functools.partial(suites.make, suite, found))
    return _outside_entry(f"{suite}/{found}", build, build(passed))


def _library_entry(library: str, env_id: str, passed: LibraryOptions) -> Entry:
    options: LibraryOptions
    folders: tuple[str, ...]
    name = f"{library}/{env_id}"
    build = functools.cache(functools.partial(LIBRARIES[library][1], name, env_id))
    if library == "envpool" and _is_atari(env_id):
        options, folders = AtariOptions(), ("general", "pixels", "atari")
    else:
        options, folders = LibraryOptions(), _folders_for(build(passed))
    return Entry(name, lambda _, chosen: build(chosen), folders, options)


def _procgen_entry(task: str) -> Entry | None:
    """EnvPool's `BigfishEasy-v0` is our bigfish, with its levels and presets, in easy mode."""
    for game, modes in procgen.GAMES.items():
        for mode in modes:
            if task == procgen.task_id(game, mode):
                return dataclasses.replace(find(game), fixed={"distribution_mode": mode})
    return None


def _outside_entry(name: str, build: Callable[[Any], Environment], sample: Environment) -> Entry:
    """Its presets follow from its spaces, which are known only once it is made."""
    entry = Entry(name, lambda _, chosen: build(chosen), _folders_for(sample), LibraryOptions())
    return dataclasses.replace(entry, own=sample.preset, complete=bool(sample.remake))


def _folders_for(env: Environment) -> tuple[str, ...]:
    spec = getattr(env, "spec", None)
    if not isinstance(spec, Spec):
        return ("general",)
    with contextlib.suppress(AttributeError):  # A faulty spec is for `check_declarations` to name.
        if spec.images:
            return ("general", "pixels")
    suite = env.preset_folders if isinstance(env, SuiteEnv) else ()
    return ("general", *["continuous"] * isinstance(spec.action, Box), *suite)


def make(
    name: str, *, preset: str | None = None, split: Split = "train", **options: Any
) -> Environment:
    """An environment for `jaxrl.train`, with its `preset` of training settings attached.

    Options that jaxrl does not know go to the library that the environment comes from.
    """
    if split not in ("train", "test"):
        raise UserError(f"split is {split!r}, but must be train or test.")
    if isinstance(wrapper := options.get("wrapper"), type) and issubclass(wrapper, Wrapper):
        options["wrapper"] = reference_to(wrapper)
    with jax.core.eval_context():  # Inside `jit` too, its bounds and tables are plain arrays.
        may_need_options = is_reference(name.strip()) or _names_a_suite(name.strip())
        entry = None if may_need_options else find(name)
        if isinstance(family := entry.options if entry else LibraryOptions(), LibraryOptions):
            theirs = {k: options.pop(k) for k in list(options) if k not in option_types(family)}
            options["env_options"] = joined(options.get("env_options", ()), theirs)
        if not entry or (isinstance(family, LibraryOptions) and options["env_options"]):
            entry = find(name, options["env_options"])
        refuse_unknown(options, entry.options, where=f" for {entry.name}")
        for option in filter(lambda option: is_traced(options[option]), options):
            raise UserError(f"{option} is an option of {entry.name}, so it cannot be traced.")
        values = entry.preset(preset)
        env = entry.make(values, options)
        refuse_unused(override(entry.options, values | options), override(entry.options, values))
    usual = entry.preset(None) if preset else values
    named = {name: x for name, x in values.items() if x != usual.get(name)}

    def remake(stored: Mapping[str, Any], replaced: Mapping[str, Any]) -> Environment:
        kept = override(entry.options, {**stored, **named, **entry.fixed, **options, **replaced})
        unchanged = kept == override(entry.options, values | options)
        return env if unchanged else entry.make(values, values_of(kept))

    if split == "test" and env.has_test_levels:
        vars(env := env.with_split(split))["held_out"] = True
    vars(env)["remake"] = remake
    return env


def as_environment(env: Any) -> Any:
    """A name, a class, or an object of ours or of a JAX library, with `make`'s defaults."""
    if isinstance(env, str):
        return make(env)
    if isinstance(env, type):
        return make(reference_to(env))
    if isinstance(env, Environment):
        if not env.remake:
            cls = type(env)
            named_so = env.name == f"{cls.__module__}:{cls.__name__}"
            _adopt(env, reference_to(cls) if named_so else env.name, own.set_afterwards(env))
        return env
    with jax.core.eval_context():
        if not (adapter := own.adapted(env)):
            return env
    theirs, _ = own.split_params(env)
    _adopt(adapter, reference_to(type(getattr(theirs, "unwrapped", theirs))), ())
    return adapter


def _adopt(env: Environment, name: str, set_afterwards: tuple[str, ...]) -> None:
    preset = _outside_entry(name, lambda _: env, env).preset(None)
    _attach(env, own.arguments_of(env), name=name, preset=preset, set_afterwards=set_afterwards)


def make_gymnasium(name: str, **options: Any) -> Any:
    """One copy of `make(name, **options)` as a `gymnasium.Env`, for other libraries."""
    from envs.adapters.gymnasium_view import GymnasiumView

    if isinstance(env := make(name, **options), Mix):
        raise UserError(f"{name} is a mix, and a gymnasium.Env is one copy. Name one member.")
    return GymnasiumView(env)
