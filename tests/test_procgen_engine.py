"""What the JAX games are built of: random numbers, arithmetic, tables and a sort."""

import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs.procgen.engine import chance, movement, unstable_sort
from envs.procgen.engine.arithmetic import divide, in_float64, mul
from envs.procgen.engine.entities import Entities
from envs.procgen.engine.random_numbers import Draws, seeded
from jaxrl.backend.program import Program

IDLE = 4


def test_dealing_and_distinct_numbers_are_those_of_lists():
    def draw(state):
        draws = Draws(state, 80)
        return (
            chance.dealt(draws, 9, 7, 9)[:7],
            chance.distinct(draws, 12, 10, 10, 70),
            draws.bits(),
        )

    numbers = iter(np.random.RandomState(3).randint(2**32, size=80).tolist())
    cards, seen = list(range(9)), {}
    dealt = [cards.pop(next(numbers) % len(cards)) for _ in range(7)]
    while len(seen) < 10:
        seen[next(numbers) % 12] = None
    ours = jax.jit(draw)(seeded(jnp.int32(3)))
    assert [x.tolist() for x in ours] == [dealt, list(seen), next(numbers)]


def test_random_numbers_are_mt19937s_however_they_are_taken():
    @jax.jit
    def take(state):
        draws = Draws(state, 700)
        some = draws.bits(jnp.arange(700) % 7 > 0)[jnp.arange(700).reshape(-1, 7)[:, 1:]]
        with draws.only_if(False):
            draws.bits()
        return draws.state, some.ravel()

    taken = jax.lax.scan(lambda state, _: take(state), seeded(jnp.int32(5489)), length=17)[
        1
    ].ravel()
    assert int(taken[9999]) == 4123659995  # The C++ standard's check.
    np.testing.assert_array_equal(
        taken, np.random.RandomState(5489).randint(2**32, size=len(taken))
    )


def test_arithmetic_rounds_as_numpys_does(optimised):
    a, b, c = np.random.default_rng(0).random((3, 4096), np.float32)

    def sums(a, b, c):
        return mul(a, b) + c, divide(a, 3), jax.vmap(in_float64(lambda x: 0.9 * x))(a)

    expected = a * b + c, a / np.float32(3), (0.9 * a.astype(float)).astype(np.float32)
    np.testing.assert_array_equal(Program(sums, a, b, c)(a, b, c), expected)


def test_a_dying_speed_keeps_its_sign_for_as_long_as_numpys_denormals_do():
    def coast(agent, _):
        agent = movement.steered(agent, movement.Controls.of(jnp.int32(IDLE), 0), 0.5)
        return agent, jnp.sign(agent.vx)

    speeds, expected = np.random.default_rng(0).uniform(-0.4, 0.4, 200).astype(np.float32), []
    signs = jax.lax.scan(coast, Entities.of(np.ones(200, bool), vx=speeds, vy=0), length=135)[1]
    for _ in signs:
        speeds = (0.9 * (speeds / 2).astype(float)).astype(np.float32)
        expected.append(np.sign(speeds / movement.LEAST_SUBSTEPS))
    assert np.all(expected[115])
    assert not np.any(expected[-1])
    np.testing.assert_array_equal(signs, expected)


def test_a_full_table_keeps_its_order_and_counts_what_it_lost():
    table = Entities.of([True, False, True], x=[1, 2, 3])
    table, overflow = table.joined_by(table.new([False, True, True, True], x=[4, 5, 6, 7]))
    assert (table.x.tolist(), overflow) == ([1, 3, 5], 2)


SORTER = """#include <algorithm>
#include <iostream>
#include <vector>
int main() {
  std::vector<std::pair<int, int>> rows;
  for (int key; std::cin >> key;) rows.push_back({key, rows.size()});
  std::sort(rows.begin(), rows.end(), [](auto a, auto b) { return a.first < b.first; });
  for (auto row : rows) std::cout << row.second << ' ';
#ifndef __GLIBCXX__
  return 3;
#endif
}"""


@pytest.fixture(scope="module")
def gnu_sort(compiler, tmp_path_factory):
    (source := tmp_path_factory.mktemp("sort") / "sort.cc").write_text(SORTER)
    subprocess.run([*compiler, source, "-o", program := source.with_suffix("")], check=True)
    if subprocess.run(program, input=b"").returncode:
        pytest.skip("this compiler's library is not GNU's")
    return program


@given(st.integers(0, 10**6), st.integers(1, 120))
def test_equal_keys_fall_as_in_gnus_sort(gnu_sort, seed, count):
    keys = (np.random.default_rng(seed).integers(5, size=128) - np.arange(128) // 2).astype(
        np.int32
    )
    theirs = subprocess.check_output(gnu_sort, input=" ".join(map(str, keys[:count])), text=True)
    ours = jax.jit(unstable_sort.argsort)(keys, np.int32(count))
    assert ours[:count].tolist() == list(map(int, theirs.split()))
