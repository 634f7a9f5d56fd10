"""Networks of your own. The agent puts its heads on top, and the fields become flags.

python examples/own_network.py
jaxrl dqn --network examples/own_network.py:NormalisedMLP --width 128
jaxrl ppo --env bigfish --network examples/own_network.py:PooledImpala
"""

import flax.linen as nn

import jaxrl
from jaxrl import envs


class NormalisedMLP(nn.Module):
    """Dense layers, each with LayerNorm."""

    width: int = 64
    """Units in each layer."""
    depth: int = 2
    """The number of layers."""

    @nn.compact
    def __call__(self, obs):
        x = obs.reshape(len(obs), -1)
        for _ in range(self.depth):
            x = nn.relu(nn.LayerNorm()(nn.Dense(self.width)(x)))
        return x


class PooledImpala(nn.Module):
    """The IMPALA trunk, on its native kernel, averaged over positions."""

    blocks: tuple[int, ...] = (16, 32, 32)
    """The channels of each block."""

    @nn.compact
    def __call__(self, images):
        x = nn.relu(jaxrl.ImpalaTrunk(self.blocks)(images)).mean(axis=(1, 2))
        return nn.relu(nn.LayerNorm()(nn.Dense(256)(x)))


def main(total_steps=100_000):
    env = envs.make("CartPole-v1")
    summary = jaxrl.train(env, "ppo", network=NormalisedMLP, width=32, total_steps=total_steps)

    policy, game = jaxrl.load(summary["run_dir"]), envs.make_gymnasium("CartPole-v1")
    obs, _ = game.reset(seed=0)
    print("Its first action:", policy.act(obs))
    return summary


if __name__ == "__main__":
    main()
