"""Evaluates each member of a mix on its own, so that all count the same."""

from typing import Any

import jax
import numpy as np

from jaxrl.core.environment import Environment
from jaxrl.core.mix import Mix, with_same_names
from jaxrl.networks.policy import PolicyState
from jaxrl.runners.play.evaluation import Episodes, Evaluator


class MixEvaluator:
    """As `Evaluator`, with its number of episodes for each member."""

    def __init__(self, network: Any, policy: PolicyState, mix: Mix, *how: Any) -> None:
        self._mix = mix
        self._each = [Evaluator(network, policy, member, *how) for member in mix.members]
        self.programs = [program for each in self._each for program in each.programs]

    def __call__(self, policy: PolicyState, seed: int) -> Episodes:
        return self._joined([each(policy, seed) for each in self._each])

    def play_each(self, policies: dict[int, PolicyState], wanted: list[int]) -> dict[int, Episodes]:
        played = [each.play_each(policies, wanted) for each in self._each]
        return {seed: self._joined([own[seed] for own in played]) for seed in played[0]}

    def _joined(self, played: list[Episodes]) -> Episodes:
        mix = self._mix
        stats = [mix.member_stats(i, own.returns, own.stats) for i, own in enumerate(played)]
        if all(member.score_range for member in mix.members):
            stats = [
                {"score": x[f"{name}_score"], **x}
                for name, x in zip(mix.labels, stats, strict=True)
            ]
        named = [x._replace(stats=s) for x, s in zip(played, with_same_names(stats), strict=True)]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *named)


def make_evaluator(network: Any, policy: PolicyState, env: Environment, *how: Any) -> Any:
    return (MixEvaluator if isinstance(env, Mix) else Evaluator)(network, policy, env, *how)  # type: ignore[arg-type]
