"""What the suites' adapters share."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxrl.core.environment import JaxEnv
from jaxrl.core.spaces import Box, Discrete, Space, Spec
from jaxrl.core.translation import Keys, Part, Translation
from jaxrl.support.errors import UserError

# Whole numbers with more values than this are more likely amounts than kinds of thing.
MOST_IDS = 64
UNBOUNDED = -np.inf, np.inf


class SuiteEnv(JaxEnv):
    translation: Translation

    def declare(
        self, parts: list[tuple[Part, Space]], action: Space, masked: bool = False, **theirs: Any
    ) -> None:
        """`theirs` holds whatever else `Translation` needs to know of their actions and masks."""
        spaces = {part.name: space for part, space in parts}
        plain = Translation(tuple(part for part, _ in parts), action.shape, action.dtype)
        self.translation = dataclasses.replace(plain, **theirs)
        self.spec = Spec(spaces.get("", spaces), action, masked, translation=self.translation)


def arrays_of(observation: Any) -> dict[Keys, Any]:
    """Each under the way to it, through dicts, tuples and named fields."""
    return {
        tuple(_key(entry) for entry in path): array
        for path, array in jax.tree.leaves_with_path(observation)
    }


def _key(entry: Any) -> str | int:
    return next(getattr(entry, name) for name in ("key", "name", "idx") if hasattr(entry, name))


def read_array(keys: Keys, like: Any, low: Any = -np.inf, high: Any = np.inf) -> tuple[Part, Space]:
    """Whole numbers in a short range become ids, counted from 0. Other numbers become floats."""
    shape, dtype = like.shape, np.dtype(like.dtype)
    part = Part(keys, shape, shape, "float32", their_dtype=dtype.name)
    if dtype.kind == "b":
        return dataclasses.replace(part, dtype="bool"), Box(shape, "bool", 0, 1)
    least, most = float(np.min(low)), float(np.max(high))
    if dtype.kind == "f" or not 2 < most - least + 1 <= MOST_IDS:
        return part, Box(shape, "float32", least, most)
    last = int(most - least)
    space = Box(shape, "int16", 0, last) if shape else Discrete(last + 1)
    return dataclasses.replace(part, dtype=np.dtype(space.dtype).name, start=int(least)), space


def read_image(keys: Keys, like: Any) -> tuple[Part, Space]:
    """Of bytes, or of floats from 0 to 1."""
    shape, dtype = like.shape, np.dtype(like.dtype)
    factor = 255.0 if dtype.kind == "f" else None
    part = Part(keys, shape, shape, "uint8", factor=factor, their_dtype=dtype.name)
    return part, Box(shape, "uint8", 0, 255)


def raw(key: jax.Array) -> jax.Array:
    """Most suites keep a key in their state, and expect it to be a plain array."""
    return jax.random.key_data(key)


def first_shapes(reset: Callable[[jax.Array], Any]) -> Any:
    return jax.eval_shape(lambda: reset(raw(jax.random.key(0))))


def without_wrappers(env: Any, unwanted: tuple[type, ...], inner: str) -> Any:
    """The chain of wrappers, each holding the next as `inner`, with those links taken out."""
    if isinstance(env, unwanted):
        return without_wrappers(getattr(env, inner), unwanted, inner)
    if inner not in vars(env):
        return env
    link = object.__new__(type(env))  # `copy` would trip on a wrapper's __getattr__.
    vars(link).update(vars(env), **{inner: without_wrappers(getattr(env, inner), unwanted, inner)})
    return link


def defaults_of(maker: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(maker).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def fields_of(params: Any) -> dict[str, Any]:
    return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}


def time_limit(steps: Any, option: str) -> int:
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise UserError(f"{option} must be a whole number of at least 1, not {steps!r}.")
    return int(steps)


@contextlib.contextmanager
def blaming_options(name: str, given: Any) -> Iterator[None]:
    """The suites hardly check their arguments, so a bad one fails in any way."""
    try:
        yield
    except Exception as error:
        if not given or isinstance(error, UserError):
            raise
        cause = f"{type(error).__name__}: {str(error).partition('\n')[0]}"
        raise UserError(f"{name} cannot be made with {', '.join(given)} ({cause}).") from error
