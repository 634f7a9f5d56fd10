"""Moves work out of a loop. XLA's GPU compiler does not, and so casts every weight at each step."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from jaxrl.backend.platforms import launches_kernels


def hoisted(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """`function`, with what does not depend on its arguments computed now."""
    if not launches_kernels():
        return function
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    jaxpr = closed.jaxpr

    def part(**changes: Any) -> Callable[..., Any]:
        return jaxpr_as_fun(ClosedJaxpr(jaxpr.replace(**changes), closed.consts))

    known, early, late = set(jaxpr.constvars), [], []
    for equation in jaxpr.eqns:
        inputs = [x for x in equation.invars if not isinstance(x, Literal)]
        grows = _size(equation.outvars) > _size(inputs)  # A broadcast is free where it is used.
        if known.issuperset(inputs) and not equation.effects and not grows:
            known.update(equation.outvars)
            early.append(equation)
        else:
            late.append(equation)
    made = [x for equation in early for x in equation.outvars]
    values = part(invars=[], eqns=early, outvars=made, effects=set())()
    rest = part(invars=[*made, *jaxpr.invars], eqns=late)
    structure: Any = jax.tree.structure(shapes)
    return lambda *args: structure.unflatten(rest(*values, *jax.tree.leaves(args)))


def _size(variables: Any) -> int:
    return max(1, sum(getattr(x.aval, "size", 0) for x in variables))
