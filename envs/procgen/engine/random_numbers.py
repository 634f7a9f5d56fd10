"""The Mersenne Twister (Matsumoto and Nishimura, 1998), which decides all of an episode."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

WORDS, MIDDLE = 624, 397


def seeded(level: jax.Array) -> jax.Array:
    """A generator's state, which is always the last 624 words of its sequence."""

    def next_word(word: jax.Array, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        return np.uint32(1812433253) * (word ^ (word >> 30)) + index, word

    indices = jnp.arange(1, WORDS + 1, dtype=jnp.uint32)
    return jax.lax.scan(next_word, level.astype(jnp.uint32), indices, unroll=4)[1]


class Draws:
    """Hands out the next numbers of a generator in order, to code that is being traced.

    All of the `most` that may be wanted are computed at once, and `state` is as if only those
    that were taken had been. An array of draws is taken row by row, where `when` holds.
    """

    def __init__(self, state: jax.Array, most: int) -> None:
        while (missing := WORDS + most - len(state)) > 0:
            state = jnp.concatenate([state, _twist(state[-WORDS:], min(missing, WORDS - MIDDLE))])
        self._words, self._numbers = state, _temper(state[WORDS:])
        self._taken: Any = jnp.int32(0)
        self._condition: Any = True

    @property
    def state(self) -> jax.Array:
        return jax.lax.dynamic_slice_in_dim(self._words, self._taken, WORDS)

    def bits(self, when: Any = True) -> jax.Array:
        wanted = jnp.asarray(when & self._condition).astype(jnp.int32)
        before = wanted.ravel().cumsum().reshape(wanted.shape) - wanted
        numbers = self._numbers.at[self._taken + before].get(mode="clip")
        self._taken += wanted.sum()
        return numbers

    @property
    def exhausted(self) -> jax.Array:
        """Whether more were wanted than `most`, or something `require`d did not hold."""
        return self._taken > len(self._numbers)

    def require(self, condition: jax.Array) -> None:
        self.skip(jnp.where(condition, 0, len(self._numbers) + 1))

    def peek(self, count: int) -> jax.Array:
        """The next numbers, which are not yet taken."""
        return self._numbers.at[self._taken + jnp.arange(count)].get(mode="clip")

    def skip(self, count: jax.Array) -> None:
        self._taken += jnp.where(self._condition, count, 0)

    def below(self, limit: Any, when: Any = True) -> jax.Array:
        return below(self.bits(when), limit)

    def uniform(self, when: Any = True) -> jax.Array:
        return uniform(self.bits(when))

    @contextlib.contextmanager
    def only_if(self, condition: jax.Array) -> Iterator[None]:
        """Where it is false, draws within take nothing, and their values mean nothing."""
        outer, self._condition = self._condition, self._condition & condition
        yield
        self._condition = outer

    def scan(self, body: Callable[[Any, Any], tuple[Any, Any]], first: Any, count: int) -> Any:
        """As `lax.scan` over `range(count)`, for a body that draws."""

        def turn(carry: Any, index: jax.Array) -> Any:
            self._taken, value = carry
            value, result = body(value, index)
            return (self._taken, value), result

        (self._taken, last), results = jax.lax.scan(turn, (self._taken, first), jnp.arange(count))
        return last, results

    def while_loop(
        self, going: Callable[[Any], Any], body: Callable[[Any], Any], first: Any
    ) -> Any:
        """As `lax.while_loop`, for a body that draws."""

        def turn(carry: Any) -> Any:
            self._taken, value = carry
            value = body(value)
            return self._taken, value

        def wanted(carry: Any) -> jax.Array:
            return going(carry[1]) & self._condition & (carry[0] <= len(self._numbers))

        self._taken, last = jax.lax.while_loop(wanted, turn, (self._taken, first))
        return last


def below(bits: jax.Array, limit: Any) -> jax.Array:
    return (bits % jnp.asarray(limit, jnp.uint32)).astype(jnp.int32)


def uniform(bits: jax.Array) -> jax.Array:
    """From 0 to 1, which rounding can reach."""
    return bits.astype(jnp.float32) * 2.0**-32


def _twist(words: jax.Array, count: int) -> jax.Array:
    joined = (words[:count] & np.uint32(2**31)) | (words[1 : count + 1] & np.uint32(2**31 - 1))
    return words[MIDDLE : MIDDLE + count] ^ (joined >> 1) ^ ((joined & 1) * np.uint32(0x9908B0DF))


def _temper(x: jax.Array) -> jax.Array:
    x ^= x >> 11
    x ^= (x << 7) & np.uint32(0x9D2C5680)
    x ^= (x << 15) & np.uint32(0xEFC60000)
    return x ^ (x >> 18)
