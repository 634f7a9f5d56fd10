"""How the methods' networks differ, which a comparison of methods could otherwise hide."""

from collections.abc import Iterator
from typing import Any

from train.markdown import escaped, merged_by_task, table
from train.reporting.comparison import by_method, tasks_of
from train.reporting.runs import Run


def markdown(runs: list[Run]) -> Iterator[str]:
    rows = merged_by_task(x for task in tasks_of(runs) for x in _rows(task, by_method(runs, task)))
    if rows:
        yield from ("", "## Networks", "")
        yield "The methods' networks differ. Weights count the policy and any value heads."
        yield from ("", *table(("Tasks", "Method", "Weights", "Settings that differ"), rows))


def _rows(task: str, groups: dict[str, list[Run]]) -> Iterator[tuple[str, ...]]:
    firsts = {method: group[0] for method, group in groups.items()}
    names = dict.fromkeys(name for run in firsts.values() for name in run.network)
    differing = [x for x in names if len({run.network.get(x) for run in firsts.values()}) > 1]
    if differing or len({run.weights for run in firsts.values()} - {None}) > 1:
        for method, run in firsts.items():
            own = ", ".join(f"{x}={_shown(run.network[x])}" for x in differing if x in run.network)
            yield (
                escaped(task),
                escaped(method),
                f"{run.weights:,}" if run.weights else "",
                escaped(own),
            )


def _shown(value: Any) -> str:
    return "-".join(map(str, value)) or "none" if isinstance(value, tuple) else str(value)
