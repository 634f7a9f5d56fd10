"""What the library asks of a network, and how an agent's own module is made into one."""

from typing import TYPE_CHECKING, Any

import flax.linen as nn

from jaxrl.core.environment import Observation
from jaxrl.core.spaces import Spec
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.options import NetworkSettings
from jaxrl.networks.outputs import Outputs
from jaxrl.networks.own_modules import call_own
from jaxrl.support.errors import UserError


class Network(nn.Module):
    """A subclass maps `(obs, mask, memory, ended, training)` to `Outputs`.

    It has a `spec`, its `options`, its `kernels` and the user's `torso`, if there is one.
    """

    spec: Spec
    options: NetworkSettings

    if TYPE_CHECKING:  # As fields, they would come before a subclass's own.

        def __getattr__(self, name: str) -> Any: ...

    def __hash__(self) -> int:  # A spec with a dict of observations has no hash of its own.
        return hash((type(self), repr(self.spec), self.options, self.kernels))

    @nn.nowrap
    def initial_memory(self, count: int) -> Any:
        """What each of `count` episodes starts with; None if the network remembers nothing."""
        return None

    @nn.nowrap
    def remember_result(self, memory: Any, action: Any, reward: Any) -> Any:
        """The memory once an action's result is known."""
        return memory


class WholeNetwork(Network):
    """An agent's own module, which has its own heads."""

    module: nn.Module
    kernels: Kernels
    torso = None

    __hash__ = Network.__hash__

    def __call__(
        self,
        obs: Observation,
        mask: Any = None,
        memory: None = None,
        ended: None = None,
        training: bool = False,
    ) -> Outputs:
        result = call_own(self.module, self.spec, self.kernels, training, obs, mask)
        outputs = result if isinstance(result, Outputs) else Outputs(result)
        if not (hasattr(outputs.policy, "mode") and hasattr(outputs.policy, "sample")):
            raise UserError(
                f"{type(self.module).__name__} must return a distribution, such as "
                "jaxrl.Categorical(logits, mask), or jaxrl.Outputs that hold one."
            )
        return outputs
