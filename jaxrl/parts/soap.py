"""SOAP (Vyas et al., arXiv:2409.11321): Adam, in the eigenbases of each layer's gradients.

Pixels and features are strongly correlated, so Adam's steps follow a few loud directions, such as
the background's colour. In these bases the quiet ones, such as small sprites, get equal steps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.backend.platforms import repeat_if

MOMENTUM, DECAY = 0.9, 0.99
FIRST_REFRESH, REFRESH_INTERVAL = 4, 20
RIDGE = 1e-9
# Finding a longer side's eigenvectors would cost more than the gradients do, so it is not rotated.
LONGEST_ROTATED = 1024


class Side(NamedTuple):
    covariance: jax.Array
    basis: jax.Array


class Moments(NamedTuple):
    """Of one tensor, read as a matrix whose columns are its last axis."""

    mean: jax.Array
    variance: jax.Array
    """In the bases."""
    rows: Side | None
    columns: Side | None


class SoapState(NamedTuple):
    steps: jax.Array
    moments: list[Moments]


def scale_by_soap(eps: Any) -> optax.GradientTransformation:
    """On a vector, such as a bias, it is Adam."""

    def init(params: Any) -> SoapState:
        return SoapState(jnp.zeros((), jnp.int32), [_start(x) for x in jax.tree.leaves(params)])

    def update(gradient: Any, state: SoapState, params: Any = None) -> tuple[Any, SoapState]:
        tensors, structure = jax.tree.flatten(gradient)
        steps = state.steps + 1
        moments = [_add(*pair) for pair in zip(state.moments, tensors, strict=True)]
        directions = [
            _direction(moment, steps, eps).reshape(tensor.shape)
            for moment, tensor in zip(moments, tensors, strict=True)
        ]
        due = (steps == FIRST_REFRESH) | (steps % REFRESH_INTERVAL == 0)
        with jax.named_scope("new_bases"):
            moments = repeat_if(due, 1, _refresh_all, moments, cheap_to_waste=False)
        return jax.tree.unflatten(structure, directions), SoapState(steps, moments)

    return optax.GradientTransformation(init, update)


def _start(tensor: jax.Array) -> Moments:
    def side(length: int) -> Side | None:
        rotated = tensor.ndim > 1 and 1 < length <= LONGEST_ROTATED
        return Side(jnp.zeros((length, length)), jnp.eye(length)) if rotated else None

    shape = tensor.reshape(-1, *tensor.shape[-1:] or (1,)).shape
    return Moments(jnp.zeros(shape), jnp.zeros(shape), *map(side, shape))


def _add(moments: Moments, tensor: jax.Array) -> Moments:
    def add_products(side: Side | None, x: jax.Array) -> Side | None:
        return side and side._replace(covariance=_average(side.covariance, x @ x.T, DECAY))

    gradient = tensor.reshape(moments.mean.shape)
    return Moments(
        _average(moments.mean, gradient, MOMENTUM),
        _average(moments.variance, _rotated(gradient, *_bases(moments)) ** 2, DECAY),
        add_products(moments.rows, gradient),
        add_products(moments.columns, gradient.T),
    )


def _direction(moments: Moments, steps: jax.Array, eps: Any) -> jax.Array:
    bases = _bases(moments)
    mean = _rotated(moments.mean, *bases) / (1 - MOMENTUM**steps)
    deviation = jnp.sqrt(moments.variance / (1 - DECAY**steps))
    return _rotated(mean / (deviation + eps), *jax.tree.map(jnp.transpose, bases))


def _refresh_all(turn: jax.Array, moments: list[Moments]) -> list[Moments]:
    # The turn is 0. Without it XLA would find the eigenvectors before the loop, whether due or not.
    return [_refreshed(old, RIDGE + turn) for old in moments]


def _refreshed(old: Moments, ridge: jax.Array) -> Moments:
    """New bases. The variance moves into them as if its components were independent."""

    def renew(side: Side | None) -> Side | None:
        if side is None:
            return None
        scaled = side.covariance / (jnp.trace(side.covariance) + 1e-30)
        return side._replace(basis=jnp.linalg.eigh(scaled + ridge * jnp.eye(len(scaled)))[1])

    new = old._replace(rows=renew(old.rows), columns=renew(old.columns))
    shares = jax.tree.map(lambda before, after: (before.T @ after) ** 2, _bases(old), _bases(new))
    return new._replace(variance=_rotated(old.variance, *shares))


def _bases(moments: Moments) -> tuple[Any, ...]:
    return tuple(side and side.basis for side in (moments.rows, moments.columns))


def _rotated(matrix: jax.Array, rows: jax.Array | None, columns: jax.Array | None) -> jax.Array:
    matrix = matrix if rows is None else rows.T @ matrix
    return matrix if columns is None else matrix @ columns


def _average(old: jax.Array, new: jax.Array, decay: float) -> jax.Array:
    return decay * old + (1 - decay) * new
