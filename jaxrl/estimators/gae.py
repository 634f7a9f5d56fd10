"""Plain PPO's estimator."""

from jaxrl.estimators.base import Estimate, Estimator, Transitions, gae
from jaxrl.settings import Fraction


class GAE(Estimator):
    """Generalised advantage estimation on one value head."""

    algo = "ppo"

    gae_lambda: Fraction = 0.95
    """λ: 0 trusts the value function, 1 the rewards."""

    def __call__(self, state: None, steps: Transitions) -> tuple[None, Estimate]:
        value = steps.value[..., 0]
        advantage = gae(steps, value, steps.next_value[..., 0], self.gae_lambda)
        return None, Estimate(advantage, (advantage + value)[..., None])
