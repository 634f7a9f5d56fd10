"""The benchmark's scores as a table."""

import numpy as np

from benchmarks.procgen.results import EPISODES, Result
from envs.procgen.scores import SCORE_RANGES
from jaxrl.support import statistics
from train.markdown import table

HEADER = "Game", "Training return", f"Then, in {EPISODES} episodes", "Normalised", "Minutes"


def by_game(results: list[Result]) -> dict[str, list[Result]]:
    games = dict.fromkeys(result["game"] for result in results)
    return {game: [result for result in results if result["game"] == game] for game in games}


def normalised(returns: np.ndarray, result: Result) -> np.ndarray:
    low, high = SCORE_RANGES[result["settings"]["distribution_mode"]][result["game"]]
    return (returns - low) / (high - low)


def markdown(results: list[Result]) -> list[str]:
    rows, scores = [], []
    for game, seeds in by_game(results).items():
        training, final, seconds = np.array(
            [(x["returns"][-1], x["final_eval"], x["elapsed_sec"]) for x in seeds]
        ).T
        scores.append(normalised(final, seeds[0]))
        cells = _each(training), _each(final), f"{scores[-1].mean():.3f}", _each(seconds / 60)
        rows.append((game, *cells))
    mean, iqm = statistics.mean(scores), statistics.interquartile_mean(scores)
    return [*table(HEADER, rows), "", f"Normalised mean {mean:.3f}, and IQM {iqm:.3f}."]


def _each(values: np.ndarray) -> str:
    return ", ".join(f"{x:.1f}" for x in values)
