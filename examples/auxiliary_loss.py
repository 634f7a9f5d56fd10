"""PPO that also predicts the next observation from its features.

python examples/auxiliary_loss.py
jaxrl agent examples/auxiliary_loss.py:PredictivePPO --encoder-sizes 64 --prediction-coef 0.5
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

import jaxrl
from jaxrl import envs


class PredictivePPO(jaxrl.PPO):
    """PPO with a next-observation loss."""

    prediction_coef: float = 0.1
    """The weight of the prediction's squared error."""

    def loss(self, policy, outputs, batch, key):
        loss, metrics = super().loss(policy, outputs, batch, key)
        action = jax.nn.one_hot(batch.action, self.spec.action.n)
        target = batch.next_obs.reshape(len(action), -1)
        # A layer that is made in here gets weights of its own, which train with the rest.
        predicted = nn.Dense(target.shape[1])(jnp.concatenate([outputs.features, action], axis=1))
        error = ((predicted - target) ** 2).mean(axis=1)
        return loss + self.prediction_coef * error, metrics | {"prediction_error": error}


def main(total_steps=100_000):
    env = envs.make("CartPole-v1")
    # The features come from a layer that the heads share.
    return jaxrl.train(env, PredictivePPO, encoder_sizes=[64], total_steps=total_steps)


if __name__ == "__main__":
    main()
