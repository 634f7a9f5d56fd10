"""Advantage estimators, each with its value heads. Any on-policy agent can use any of them."""

from jaxrl.estimators.base import Estimator
from jaxrl.estimators.gae import GAE
from jaxrl.estimators.ugtc import UGTC

ESTIMATORS: dict[str, type[Estimator]] = {"ppo": GAE, "ugtc": UGTC}
