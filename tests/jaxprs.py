"""Counts what a traced program would do on a platform."""

from jax.extend.core import jaxprs_in_params


def equations(jaxpr, platform, within=()):
    """Each that `platform` runs, with the equations that hold it."""
    for equation in jaxpr.eqns:
        inner = list(jaxprs_in_params(equation.params))
        if branches := equation.params.get("branches_platforms"):
            taken = next(i for i, own in enumerate(branches) if own is None or platform in own)
            yield from equations(inner[taken], platform, within)
            continue
        yield equation, within
        for each in inner:
            yield from equations(each, platform, (*within, equation))


def read_by_the_host(trainer, platform="cuda"):
    """The branches, and loops of unknown length, that are inside the rollout's scan over time."""

    def over_time(equation):
        return equation.primitive.name == "scan" and equation.params["length"] == trainer.num_steps

    found = list(equations(trainer.programs[-1].traced.jaxpr.jaxpr, platform))
    in_rollout = [e for e, within in found if any(map(over_time, within))]
    assert any(e.primitive.name == "dot_general" for e in in_rollout), "no rollout was found"
    return [e.primitive.name for e in in_rollout if e.primitive.name in ("cond", "while")]
