"""The order, names, colours and smoothing of a report."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxrl.support.errors import UserError, suggestion
from jaxrl.support.settings import Fraction, override, refuse_unknown, settings
from train.reporting.runs import Run

# In a file, these hold names that are kept as they are written.
MAPPINGS = ("names", "colours", "colors")


@settings
class Plain:
    order: tuple[str, ...] = ()
    """Methods and tasks that come first, in this order."""
    smoothing: Fraction = 0.0
    """Curves are averaged over a window of this share of their length."""


@dataclasses.dataclass(frozen=True)
class Style:
    order: tuple[str, ...] = ()
    smoothing: float = 0.0
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    colours: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> "Style":
        values = {"colours" if name == "colors" else name: x for name, x in values.items()}
        refuse_unknown(values, cls)
        plain, mappings = override(Plain(), values), {x: values.get(x) or {} for x in MAPPINGS[:2]}
        for kind, mapping in mappings.items():
            texts = isinstance(mapping, dict) and all(
                isinstance(x, str) and x for x in mapping.values()
            )
            if not texts:
                hint = ' Put quotes round a colour such as "#0072B2".' * (kind == "colours")
                raise UserError(f"{kind} must hold lines of the form `name: text`.{hint}")
        for colour in mappings["colours"].values():
            from matplotlib.colors import is_color_like

            if not is_color_like(colour):
                raise UserError(f'{colour!r} is no colour. Write one like teal or "#0072B2".')
        return cls(plain.order, plain.smoothing, **mappings)

    def check(self, methods: list[str], tasks: list[str]) -> None:
        """A method or task may be called by its own name, or by its new one."""
        for kind, names in {"method": methods, "task": tasks}.items():
            if len({self.shown(name) for name in names}) < len(set(names)):
                raise UserError(f"names gives two {kind}s the same name.")
        for name in (*self.names, *self.order, *self.colours):
            own = methods if name in self.colours else [*methods, *tasks]
            known = [x for each in own for x in (each, without_library(each), self.shown(each))]
            if name not in known:
                hint = suggestion(name, known) or f" There are: {', '.join(dict.fromkeys(own))}."
                raise UserError(f"The report has no method or task {name!r}.{hint}")

    def shown(self, name: str) -> str:
        return self.names.get(name) or self.names.get(without_library(name)) or name

    def apply(self, runs: list[Run]) -> list[Run]:
        """Renamed, and in order. What `order` leaves out keeps the order that it has."""

        def ranks(names: list[str]) -> dict[str, int]:
            def place(name: str) -> int:
                own = name, without_library(name), self.shown(name)
                return next((i for i, x in enumerate(self.order) if x in own), len(self.order))

            return {name: i for i, name in enumerate(sorted(dict.fromkeys(names), key=place))}

        methods, tasks = ranks([run.method for run in runs]), ranks([run.task for run in runs])
        return [
            dataclasses.replace(
                run,
                method=self.shown(run.method),
                task=self.shown(run.task),
                ranks=(methods[run.method], tasks[run.task]),
            )
            for run in sorted(runs, key=lambda run: (tasks[run.task], methods[run.method]))
        ]

    def colour_of(self, shown: str) -> str | None:
        return next(
            (x for name, x in self.colours.items() if shown in (name, self.shown(name))), None
        )


def without_library(task: str) -> str:
    return task.removeprefix("envpool/").removeprefix("gymnasium/")


def titles(tasks: list[str]) -> dict[str, str]:
    """As a paper would name them: without their library, unless only that tells two apart."""
    short = {task: without_library(task) for task in tasks}
    return short if len(set(short.values())) == len(short) else {task: task for task in tasks}
