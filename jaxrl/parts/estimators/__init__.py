"""Advantage estimators, each with its value heads. Any on-policy agent can use any of them."""

from jaxrl.parts.estimators.base import Estimator
from jaxrl.parts.estimators.gae import GAE
from jaxrl.parts.estimators.ugtc import UGTC
from jaxrl.support import references
from jaxrl.support.errors import UserError
from jaxrl.support.references import is_reference, resolve

ESTIMATORS: dict[str, type[Estimator]] = {"ppo": GAE, "ugtc": UGTC}
NAMES: dict[str, type[Estimator]] = {"gae": GAE, **ESTIMATORS}


def find_estimator(algo: str | type[Estimator]) -> type[Estimator]:
    """A built-in by name, a user's own by `module:Class`, or the class itself."""
    found = algo
    if isinstance(algo, str):
        found = resolve(algo) if is_reference(algo) else NAMES.get(algo.lower(), algo)
    if not (isinstance(found, type) and issubclass(found, Estimator)):
        raise UserError(f"{algo!r} is not {', '.join(NAMES)} or a subclass of jaxrl.Estimator.")
    return found


def reference_to(estimator: str | type[Estimator]) -> str:
    """How to find an estimator again."""
    if isinstance(estimator, str):
        return estimator
    built_in = [name for name, known in ESTIMATORS.items() if known is estimator]
    return built_in[0] if built_in else references.reference_to(estimator)
