"""C51 (Bellemare et al., 2017) with priorities: DQN that learns each return's distribution.

jaxrl agent examples/c51.py:C51 --env CartPole-v1 --total-steps 50k
"""

import flax.linen as nn
import jax.numpy as jnp

import jaxrl


class Atoms(nn.Module):
    torso: nn.Module
    actions: int
    support: tuple[float, ...]

    @nn.compact
    def __call__(self, obs, mask):
        x = self.torso(obs)
        for _ in range(2):
            x = nn.relu(nn.LayerNorm()(nn.Dense(64)(x)))
        logits = nn.Dense(self.actions * len(self.support))(x).reshape(len(x), self.actions, -1)
        q = nn.softmax(logits) @ jnp.array(self.support)
        return jaxrl.Outputs(jaxrl.Categorical(q, mask), value=nn.log_softmax(logits))


class C51(jaxrl.DQN):
    """DQN over `atoms` returns, from -`largest_return` to `largest_return`."""

    without_settings = ("double", "dueling", "td_loss", "reward_scale", "value_limit")
    prioritised = True
    atoms: jaxrl.Count = 51
    largest_return: jaxrl.Count = 100

    def build_network(self, torso):
        gap = 2 * self.largest_return / (self.atoms - 1)
        support = tuple(gap * i - self.largest_return for i in range(self.atoms))
        return Atoms(torso, self.spec.action.n, support)

    def targets(self, state, batch):
        """The next state's distribution, shifted, shrunk and shared among the nearest atoms."""
        target = state.policy._replace(params=state.target)
        slow = self.forward(target, batch.next_obs, batch.next_mask)
        chances = jnp.exp(slow.value[jnp.arange(len(batch.action)), slow.policy.mode()])
        support = jnp.linspace(-self.largest_return, self.largest_return, self.atoms)
        moved = batch.reward[:, None] + batch.discount[:, None] * support
        moved = moved.clip(support[0], support[-1])
        nearness = 1 - abs(moved[..., None] - support) / (support[1] - support[0])
        return (chances[..., None] * nearness.clip(0)).sum(axis=1)

    def loss(self, policy, outputs, batch, key):
        log_chances = outputs.value[jnp.arange(len(batch.action)), batch.action]
        cross_entropy = -(batch.target * log_chances).sum(axis=1)
        return cross_entropy, {"td_error": cross_entropy}  # Which becomes the row's priority.
