"""Which published Procgen results may stand beside some runs, and why others may not."""

from collections.abc import Collection, Iterable

from envs.procgen import published
from envs.procgen.published import Result
from jaxrl.core.environment import Split
from train.reporting.runs import Run

# Budgets are rounded to whole updates, and a plotted curve stops a little short of its own.
SAME_BUDGET = 0.03


def baselines(runs: list[Run], splits: Collection[Split]) -> tuple[list[Result], str]:
    """The results at the runs' budget, each cut to that step, and a sentence on any that lack."""
    if reason := next(filter(None, map(_other_protocol, runs)), None):
        return [], f"No published results are shown, because {reason}."
    games, budgets = {run.env for run in runs}, sorted({run.budget for run in runs})
    results = [x.only(games, splits) for x in published.results(runs[0].mode, runs[0].num_levels)]
    results, found = [x for x in results if x.returns], list[Result]()
    for result in results:
        # A method's first source is its best, so a further reading of a plot adds nothing.
        repeats = result.from_plot and any(x.method == result.method for x in found)
        for step in [] if repeats else result.steps:
            if all(abs(budget - step) <= SAME_BUDGET * step for budget in budgets):
                found += [x for x in [result.at(step)] if x.returns]
    others = [x for x in results if x.method not in {each.method for each in found}]
    points = _listed(map(_short, sorted({s for x in others for s in x.steps if x.at(s).returns})))
    if found:
        names = "; ".join(dict.fromkeys(x.method for x in others))  # Some have commas.
        return found, f"Not shown, with points only at {points} steps: {names}." if others else ""
    if budgets[0] < (1 - SAME_BUDGET) * budgets[-1]:
        reason = f"the budgets here differ, from {budgets[0]:,} to {budgets[-1]:,} steps"
    else:
        reason = f"there is no point at {budgets[-1]:,} steps, only at {points}"
    return [], f"No published results are shown, because {reason}."


def _other_protocol(run: Run) -> str | None:
    counts = published.level_counts(run.mode)
    if run.is_mix:
        return "their agents each trained on one game, and here one agent trained on several"
    if not run.is_benchmark:
        return "these runs changed the games' options from the benchmark's"
    if not counts:
        return f"they are for easy and hard mode, and these runs are in {run.mode} mode"
    if run.num_levels not in counts:
        theirs = " or ".join(str(count or "all") for count in counts)
        return f"in {run.mode} mode they trained on {theirs} levels, and these on {run.num_levels}"
    ours, theirs_were = [], []
    if run.was_tested and run.test_num_levels:
        ours.append(f"on a held-out range of {run.test_num_levels} levels")
        theirs_were.append("all levels (--test-num-levels 0)")
    if run.settings.get("eval_actions") == "greedy":
        ours.append("with greedy actions")
        theirs_were.append("sampled actions (--eval-actions sampled)")
    reason = f"these runs were evaluated {' '.join(ours)}, where they used {_listed(theirs_were)}"
    return reason if ours else None


def _short(steps: int) -> str:
    return f"{steps / 1e6:g}M" if steps >= 1e6 else f"{steps / 1e3:g}k"


def _listed(words: Iterable[str]) -> str:
    *most, last = list(words) or [""]
    return f"{', '.join(most)} and {last}" if most else last
