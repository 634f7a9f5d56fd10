"""Plays the policy of a run folder, or of a reference's file: UGTC's model.pt, or Pyre's .npz."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from envs import registry
from jaxrl.config.named_code import import_named, names_code
from jaxrl.core.environment import Environment
from jaxrl.run.logging.video import film, import_av
from jaxrl.run.storage import task_files
from jaxrl.run.storage.folder import RunFolder, write_json
from jaxrl.run.storage.loading import load
from jaxrl.runners.checks.environment import check_declarations
from jaxrl.runners.play.mixed_evaluation import make_evaluator
from jaxrl.runners.play.policy import Policy
from jaxrl.support.errors import UserError, counted
from jaxrl.support.files import as_json
from jaxrl.support.progress import Progress, say
from jaxrl.support.settings import Index, Range, override, refuse_unused, settings, values_of
from jaxrl.support.statistics import mean_interval
from train import beside, flags, pyre_model, reference_model
from train.command import run
from train.reference_flags import renamed

PROG = "python -m train.evaluate RUN"


@settings
class EvaluateOptions:
    """The evaluation."""

    protocol: Literal["run", "standard"] | None = None
    """run takes actions, levels and episodes from the run: the default if it played both levels."""
    episodes: Annotated[int, Range(1, 100_000)] | None = None
    """Episodes for each of the run's seeds: 100, or all of a fixed set, such as the tracks."""
    actions: Literal["greedy", "sampled"] = "greedy"
    """How actions are picked."""
    levels: Literal["test", "train", "both"] = "test"
    """Which levels are played, where there are levels."""
    seed: Index = 0
    """Seeds the levels and the sampling."""
    env: str | None = None
    """Another environment than the one it trained on, with the same spaces."""
    agent: str | None = None
    """Where the run's own agent class is now, if it has moved."""
    network: str | None = None
    """The same for its network."""
    latest: bool = False
    """Play the latest checkpoint of a run that kept its best."""
    target_return: float | None = None
    """What to ask of a Decision Transformer; by default what its run did."""
    video: bool = False
    """Also film one episode, into the run's videos/ folder or beside the model's file."""
    json: bool = False
    """Print the result as JSON, with every episode's return."""
    save: bool = False
    """Keep that JSON, in the run's evaluations/ folder or beside the model's file."""
    device: Literal["auto", "cpu", "cuda", "tpu"] = "auto"
    """Where to compute."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the convolutions."""


type Policies = Callable[[str], dict[str, Policy]]


def main(argv: list[str]) -> dict[str, Any]:
    paths, words = flags.split_paths(argv, (EvaluateOptions, *registry.FAMILIES.values()))
    if len(paths) != 1:
        if "help" in words:
            flags.show_help({"options": EvaluateOptions()}, PROG, __doc__)
        raise UserError("Name one run folder, or one model file.")
    return evaluate(paths[0], words)


def evaluate(path: Path, words: dict[str, list[str]], given_env: Any = None) -> dict[str, Any]:
    """`given_env` is an object from Python, to play in place of the run's environment."""
    # The trainers' names for the same things work too.
    words = {name.removeprefix("eval_"): values for name, values in words.items()}
    classes = {name: flags.single(words, name) for name in ("agent", "network")}
    early = flags.read({x: words[x] for x in ("", "latest") if x in words}, [EvaluateOptions()])
    stored, policies, home = _open(path, latest=early.get("latest", False), **classes)
    is_run = RunFolder(home).identity_file.exists()
    defaults = _protocol(stored, flags.single(words, "protocol"))
    beside.open_device(words)
    if given_env is None:
        options, env = _with_named_env(defaults, words, stored, path, home if is_run else None)
    else:
        options = flags.parse(words, {"options": defaults}, PROG, __doc__)["options"]
        env = registry.as_environment(given_env)
        if not isinstance(env, Environment):
            raise UserError(f"env is a {type(env).__name__}, and not an environment or its name.")
    if options.video:
        import_av()
    if not env.has_test_levels:
        if options.levels != "train" and "levels" in words:
            raise UserError(f"{env} has no test levels apart from its training levels.")
        options = dataclasses.replace(options, levels="train")
    env = env.with_split("train" if options.levels == "train" else "test")
    check_declarations(env)
    tasks = getattr(env, "num_tasks", None) if options.actions == "greedy" else None
    options = dataclasses.replace(
        options, episodes=options.episodes or env.test_episodes or tasks or 100
    )

    loaded = policies(options.precision)
    env = env.with_reading(next(iter(loaded.values())).spec.reading)
    if options.target_return is not None:
        loaded = {name: policy.asked_for(options.target_return) for name, policy in loaded.items()}
    result = _evaluate(loaded, env, options)
    if options.levels == "both":
        result["train"] = _evaluate(loaded, env.with_split("train"), options)
        result["gap"] = result["train"]["mean"] - result["mean"]
    print(
        as_json(result, ensure_ascii=False) if options.json else "\n".join(_lines(result)),
        flush=True,
    )
    if not {"protocol", "actions"} & words.keys() and options.actions != stored.get(
        "eval_actions", options.actions
    ):
        say(
            f"The run's own evaluations {stored['eval_actions']} their actions: add --protocol run."
        )
    if options.save:
        _save(result, options, home / "evaluations" if is_run else home)
    if options.video:
        _film_all(loaded, env, options, home / "videos" if is_run else home)
    return result


def _with_named_env(
    defaults: EvaluateOptions,
    words: dict[str, list[str]],
    stored: dict[str, Any],
    path: Path,
    run_dir: Path | None,
) -> tuple[EvaluateOptions, Environment]:
    """The options, and the environment that the flags or else the stored settings name."""
    if "help" in words and "env" not in words and names_code("env", stored.get("env")):
        flags.show_help({"options": defaults}, PROG, __doc__)
    if (name := flags.single(words, "env") or stored.get("env")) is None:
        raise UserError(f"{path} does not name its game. Give it with --env.")
    if run_dir and "env" not in words:
        task_files.require_remakable(RunFolder(run_dir))
    import_named({"env": name, "wrapper": stored.get("wrapper")}, path, chosen=words)
    if _last_name(name) != _last_name(stored.get("env", name)):  # Those were another's options.
        stored.pop("env_options", None)
    entry = registry.find(str(name), (stored | words).get("env_options"))
    # What is asked for now replaces what the run's own evaluations played.
    stored = {
        k: v for k, v in stored.items() if k == (n := k.removeprefix("eval_")) or n not in words
    }
    groups = {
        "options": defaults,
        "environment": override(entry.options, stored | dict(entry.fixed)),
    }
    options, env_options = flags.parse(words, groups, PROG, __doc__).values()
    refuse_unused(env_options, groups["environment"])
    env = entry.make({}, values_of(env_options))
    if run_dir and not words.keys() & {"env", *values_of(env_options)}:
        task_files.require_unchanged(RunFolder(run_dir), env)
    return options, env


def _last_name(env: Any) -> str:
    """A class may have moved, and an id may name its library."""
    return re.split("[:/]", str(env))[-1].lower()


def _protocol(stored: dict[str, Any], asked: str | None) -> EvaluateOptions:
    """The defaults of the flags."""
    if asked == "run" or (asked is None and stored.get("eval_levels") == "both"):
        own = {name: stored.get(f"eval_{name}") for name in ("actions", "levels", "episodes")}
        return override(EvaluateOptions(), {k: v for k, v in own.items() if v not in (None, "0")})
    return EvaluateOptions()


def _open(path: Path, **loading: Any) -> tuple[dict[str, Any], Policies, Path]:
    """The stored settings, a way to load the policies by name, and the folder that they are in."""
    if path.is_dir() and (path / "model.pt").is_file() and not RunFolder(path).config.exists():
        path /= "model.pt"
    if path.suffix.lower() == ".npz" and not path.is_dir():
        weights, stored = pyre_model.read_model(path)
        return stored, lambda p: {path.stem: pyre_model.as_policy(weights, p)}, path.parent
    if path.is_file() and not RunFolder(path.parent).identity_file.exists():
        tensors, stored = reference_model.read_model(path)
        return (
            renamed(stored),
            lambda p: {path.stem: reference_model.as_policy(tensors, path, p)},
            path.parent,
        )
    folder = RunFolder.existing(path)
    if not (seeds := folder.saved_seeds()):
        raise UserError(f"{path} has no checkpoint yet.")

    def policies(precision: str) -> dict[str, Policy]:
        return {f"seed {s}": load(path, seed=s, precision=precision, **loading) for s in seeds}

    return task_files.stored_settings(folder), policies, folder.path


def _evaluate(
    policies: dict[str, Policy], env: Environment, options: EvaluateOptions
) -> dict[str, Any]:
    first, rows = next(iter(policies.values())), []
    first.require_fit(env)
    with Progress.waiting("evaluating"):
        evaluator = make_evaluator(
            first.network, first.state, env, options.episodes or 0, options.actions == "greedy"
        )
        for name, policy in policies.items():
            episodes = evaluator(policy.state, options.seed)
            about = {
                "policy": name,
                "timesteps": policy.timesteps,
                "mean_length": float(np.mean(episodes.lengths)),
                "stats": episodes.mean_stats(),
            }
            rows.append(
                {**about, **_estimate(episodes.returns), "returns": episodes.returns.tolist()}
            )
    # Several seeds are the independent units; one seed's interval is over its episodes.
    overall = _estimate([row["mean"] for row in rows] if len(rows) > 1 else rows[0]["returns"])
    protocol: dict[str, Any] = {"env": str(env), "options": _options_played(env)}
    protocol |= {"actions": options.actions, "episodes": len(rows[0]["returns"])}
    return {**protocol, **overall, "policies": rows}


def _options_played(env: Environment) -> dict[str, Any]:
    """Those that make the task what it is."""
    kinds = "only_for_training", "free_on_resume"
    others = {name for kind in kinds for name in getattr(env.options, kind, ())}
    return {name: x for name, x in values_of(env.options).items() if name not in others}


def _estimate(values: Any) -> dict[str, Any]:
    mean, low, high = mean_interval(values)
    return {"mean": mean, "low": low, "high": high}


def _lines(result: dict[str, Any]) -> Iterator[str]:
    def shown(row: dict[str, Any], unit: str) -> str:
        interval = (
            ""
            if row["low"] is None
            else f" (95% confidence interval over {unit}: {row['low']:.4g} to {row['high']:.4g})"
        )
        return f"mean return {row['mean']:.4g}{interval}"

    episodes = counted(result["episodes"], f"{result['actions']} episode")
    yield f"{result['env']}: {episodes}"
    if played := [
        f"{name} {flags.as_typed(x)}"
        for name, x in result["options"].items()
        if x not in (None, ())
    ]:
        yield f"  with {', '.join(played)}"
    for row in result["policies"]:
        trained = f" after {row['timesteps']:,} steps" if row["timesteps"] else ""
        yield f"{row['policy']}{trained}: {shown(row, 'episodes')}"
        if row["stats"]:
            means = (
                f"{name} {mean:.4g}" for name, mean in row["stats"].items() if mean is not None
            )
            yield "  mean " + ", ".join(means)
    if len(result["policies"]) > 1:
        yield f"all {len(result['policies'])} seeds: {shown(result, 'seeds')}"
    if "train" in result:
        yield "On training levels instead:"
        yield from _lines(result["train"])
        yield f"training levels less test levels: {result['gap']:.4g}"


def _save(result: dict[str, Any], options: EvaluateOptions, folder: Path) -> None:
    stem = f"evaluation-{options.levels}-{options.actions}-{options.seed}"
    with _new_file(folder, stem, "json") as path:
        write_json(path, {**result, "levels": options.levels, "seed": options.seed})
    say(f"Saved: {path}")


@contextlib.contextmanager
def _new_file(folder: Path, stem: str, suffix: str) -> Iterator[Path]:
    """An earlier one stays, since it may be of another track or map."""
    takes = itertools.chain([stem], (f"{stem}-take{n}" for n in itertools.count(2)))
    paths = (folder / f"{take}.{suffix}" for take in takes)
    path = next(path for path in paths if not path.exists())
    try:
        folder.mkdir(exist_ok=True)
        yield path
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None


def _film_all(
    policies: dict[str, Policy], env: Environment, options: EvaluateOptions, folder: Path
) -> None:
    for name, policy in policies.items():
        parts = (
            name.replace(" ", ""),
            policy.timesteps,
            options.levels.replace("both", "test"),
            options.actions,
            options.seed,
        )
        stem = "-".join(str(part) for part in parts if part is not None)
        with _new_file(folder, stem, "mp4") as path:
            film(policy, env, options.seed, options.actions == "greedy", path)
        say(f"Video: {path}")


if __name__ == "__main__":
    run(main)
