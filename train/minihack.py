"""Trains MiniHack's six baselines in turn, and prints their table. Run again, it carries on."""

import json
from pathlib import Path
from typing import Any, Literal

import envs
import jaxrl
from envs.minihack import protocol
from envs.minihack.maps import SPLITS
from jaxrl.core.environment import HostEnv
from jaxrl.run.logging.machine import provenance
from jaxrl.run.storage.folder import RunFolder, write_json
from jaxrl.support.errors import UserError
from jaxrl.support.files import local_path
from jaxrl.support.progress import Progress
from jaxrl.support.settings import Count, Index, settings, values_of
from jaxrl.support.statistics import mean_interval
from train import flags, markdown
from train.command import run

Algo = Literal["ppo", "a2c", "dqn", "ppo-rnn", "bc", "dt"]


@settings
class SuiteOptions:
    """The suite."""

    run_dir: str = "runs/minihack"
    """Holds a run folder for each method, and suite.json."""
    algos: tuple[Algo, ...] = ("ppo", "a2c", "dqn", "ppo-rnn", "bc", "dt")
    """The methods."""
    preset: str = "default"
    """default, narrow, quick or reference."""
    seed: Index = 0
    """The first seed."""
    num_seeds: Count = 1
    """Seeds of each method."""
    random_passes: Count = 20
    """Times that the random policy plays the evaluation episodes."""


def main(argv: list[str]) -> dict[str, Any]:
    groups, prog = {"options": SuiteOptions()}, "python -m train.minihack"
    options = flags.parse(flags.group_words(argv), groups, prog, __doc__)["options"]
    env, root = envs.make("minihack", preset=options.preset), local_path(options.run_dir)
    asked = {k: v for k, v in values_of(options).items() if k not in ("run_dir", "algos")}
    suite = _open(path := root / "suite.json", asked)

    def keep(name: str, result: dict[str, Any]) -> None:
        suite["results"][name] = result
        write_json(path, suite)

    write_json(path, suite)
    for algo in options.algos:
        folder = RunFolder(root / algo)
        if not (folder.summary.exists() and protocol.results_file(folder).exists()):
            resume = folder.path if folder.identity_file.exists() else None
            seeds = {"seed": options.seed, "num_seeds": options.num_seeds}
            jaxrl.train(env, algo, run_dir=folder.path, resume=resume, **seeds)
        summary = json.loads(folder.summary.read_bytes())
        cost = {name: summary[name] for name in ("total_timesteps", "elapsed_sec", "commit")}
        keep(algo, json.loads(protocol.results_file(folder).read_bytes()) | cost)
    test_env = env.with_split("test")
    assert isinstance(test_env, HostEnv)
    with Progress.waiting("playing the random policy and the oracle"):
        if "random" not in suite["results"]:
            keep("random", protocol.random_play(test_env, options.random_passes))
        if "oracle" not in suite["results"]:
            keep("oracle", protocol.oracle_play(test_env))
    print(*table(suite), f"\nEach map's figures: {path}", sep="\n")
    return suite


def _open(path: Path, asked: dict[str, Any]) -> dict[str, Any]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            return {"settings": asked, **provenance(), "results": {}}
        suite = json.loads(path.read_bytes())
        changed = [(k, suite["settings"][k]) for k, v in asked.items() if suite["settings"][k] != v]
    except OSError as error:
        raise UserError(f"Cannot use {path.parent}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged. Remove it: the runs beside it are kept.") from None
    for name, value in changed:
        raise UserError(f"{path.parent} has a suite with {name} {value}. Choose another --run-dir.")
    return suite


def table(suite: dict[str, Any]) -> list[str]:
    rows = []
    for name, result in suite["results"].items():
        modes = {"sampled": result["sampled"], "greedy": result} if "sampled" in result else {}
        for mode, scores in (modes or {"": result}).items():
            wins = protocol.split_figures(scores, "win_rate")
            steps = protocol.split_means(scores["aggregated"], "avg_steps")
            cells = [x for split in SPLITS for x in (_share(wins[split]), f"{steps[split]:.1f}")]
            rows.append((name, mode, len(scores["per_seed_results"]), *cells))
    figures = "ID wins, %", "ID steps", "OOD wins, %", "OOD steps"
    return markdown.table(("Method", "Actions", "Seeds", *figures), rows)


def _share(percentages: list[float]) -> str:
    """Their mean, and for several seeds its 95% interval."""
    mean, low, high = mean_interval(percentages)
    return f"{mean:.1f}" + ("" if low is None else f" [{max(low, 0):.1f}, {min(high, 100):.1f}]")


if __name__ == "__main__":
    run(main)
