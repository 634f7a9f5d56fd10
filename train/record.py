"""Records episodes for train.bc and train.dt: `python -m train.record FILE --policy RUN`."""

import functools
import itertools
import math
import statistics
from collections.abc import Iterator
from typing import Annotated, Literal

import jax

from envs import registry
from jaxrl.config.named_code import import_named, names_code
from jaxrl.core.environment import Environment
from jaxrl.parts.demonstrations.file import Demonstrations, Episode, write
from jaxrl.run.storage.folder import RunFolder
from jaxrl.run.storage.loading import load
from jaxrl.run.storage.task_files import require_remakable, stored_settings
from jaxrl.runners.checks.environment import check_declarations
from jaxrl.runners.play.recording import oracle_of, play_episodes
from jaxrl.support.errors import UserError, counted
from jaxrl.support.files import local_path
from jaxrl.support.progress import say
from jaxrl.support.settings import (
    Index,
    Range,
    no_effect,
    override,
    refuse_unused,
    settings,
    values_of,
)
from train import beside, flags
from train.command import run

BUILT_IN = ("oracle", "random")


@settings
class RecordOptions:
    """The recording. It plays the training levels."""

    policy: tuple[str, ...] = ("oracle",)
    """Who plays: run folders, random, or the environment's oracle. Several give mixed data."""
    env: str | None = None
    """By default that of the first run, with its options."""
    preset: str | None = None
    """Without a run, the preset whose options the environment takes."""
    episodes: Annotated[int, Range(1, 10**7)] = 100
    """For each policy."""
    actions: Literal["greedy", "sampled"] = "sampled"
    """How a run's policy picks actions."""
    successes_only: bool = False
    """Drop the episodes that miss the environment's goal, such as MiniHack's stairs."""
    seed: Index = 0
    """Seeds the levels and the sampling."""
    device: Literal["auto", "cpu", "cuda", "tpu"] = "auto"
    """Where to compute."""


def main(argv: list[str]) -> Demonstrations:
    words, prog = flags.group_words(argv), "python -m train.record FILE"
    paths, words[""] = words[""], []
    runs = [name for name in words.get("policy", []) if name not in BUILT_IN]
    stored = stored_settings(RunFolder.existing(runs[0])) if runs else {}
    name = flags.single(words, "env") or stored.get("env")
    would_import = "env" not in words and names_code("env", name)
    if runs and "env" not in words:
        require_remakable(RunFolder(runs[0]))
    if len(paths) != 1 or not name or ("help" in words and would_import):
        asked = {flag: values for flag, values in words.items() if flag in ("", "help")}
        flags.parse(asked, {"options": RecordOptions()}, prog, __doc__)
        raise UserError("Name the file to write, and then a run with --policy or an --env.")
    beside.open_device(words)
    if would_import:
        import_named({"env": name}, RunFolder(runs[0]).path)
    if runs and "help" not in words:
        import_named({"wrapper": stored.get("wrapper")}, RunFolder(runs[0]).path, chosen=words)
    if runs and "preset" in words:
        raise no_effect("preset", f"the environment takes its options from {runs[0]}")
    entry = registry.find(str(name), (stored | words).get("env_options"))
    values = (stored or entry.preset(flags.single(words, "preset"))) | dict(entry.fixed)
    groups = {"options": RecordOptions(), "environment": override(entry.options, values)}
    options, env_options = flags.parse(words, groups, prog, __doc__).values()
    refuse_unused(env_options, groups["environment"])
    if (path := local_path(paths[0])).exists():
        raise UserError(f"{path} is already there. Remove it, or choose another name.")
    env = entry.make({}, values_of(env_options))
    check_declarations(env)
    if runs:
        env = env.with_reading(RunFolder(runs[0]).identity()["reading"])
    sources = [_episodes(who, env, options, index) for index, who in enumerate(options.policy)]
    scores: list[float] = []

    def scored(episode: Episode) -> Episode:
        scores.append(episode.score if episode.success is None else episode.success)
        return episode

    write(path, env, map(scored, itertools.chain(*sources)))
    data = Demonstrations.open(path)
    print(
        f"{path}: {counted(data.episodes, 'episode')}, {counted(data.steps, 'step')}, "
        f"{path.stat().st_size:,} bytes. "
        f"Mean {data.goal or 'return'} {statistics.fmean(scores):.4g}, best {max(scores):.4g}."
    )
    if not math.isclose(max(scores), data.best_return, rel_tol=1e-3, abs_tol=1e-3):
        print(
            "The file holds the rewards that an agent learns from, in which a Decision Transformer "
            f"is asked for a return too: their mean sum is {data.mean_return:.4g}, and the best "
            f"{data.best_return:.4g}."
        )
    return data


def _episodes(who: str, env: Environment, options: RecordOptions, index: int) -> Iterator[Episode]:
    """Checks now, and plays later."""
    seed, player_for = options.seed * len(options.policy) + index, None
    if who == "oracle":
        env = oracle_of(env)
    elif who != "random":
        policy = load(who)
        policy.require_fit(env)
        key = jax.random.key(seed) if options.actions == "sampled" else None
        player_for = functools.partial(policy.player, key=key)

    def episodes() -> Iterator[Episode]:
        say(f"Recording {who}.")
        yield from play_episodes(env, options.episodes, seed, player_for, options.successes_only)

    return episodes()


if __name__ == "__main__":
    run(main)
