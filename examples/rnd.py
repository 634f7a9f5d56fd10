"""Random network distillation (Burda et al., 2018): PPO that is also paid for novelty.

jaxrl agent examples/rnd.py:RND --env DeepSea-bsuite --env-options size=14
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import jaxrl

NETWORK = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(32)])
ADAM = optax.scale_by_adam()


class RND(jaxrl.PPO):
    """PPO with one value head for the rewards, and one for the bonus."""

    value_heads, reward_norm = 2, False
    bonus_weight: jaxrl.NonNegative = 0.2
    """The weight of the bonus's advantages."""

    def init_extra(self, key):
        obs = jnp.zeros(self.spec.observation.shape).ravel()
        target, predictor = (NETWORK.init(own, obs) for own in jax.random.split(key))
        return target, predictor, ADAM.init(predictor), jaxrl.RewardScale.start(self.num_envs)

    def batch(self, state, rollout):
        target, predictor, opt_state, scale = state.extra
        seen = rollout.next_obs.reshape(rollout.reward.size, -1).astype(jnp.float32)

        def error(predictor, batch, key):
            gap = NETWORK.apply(predictor, batch.obs) - NETWORK.apply(target, batch.obs)
            return (gap**2).mean(axis=1), {"per_row": (gap**2).mean(axis=1)}

        learner = predictor, opt_state, jaxrl.Batch(obs=seen), jax.random.key(0)
        *learner, metrics = jaxrl.gradient_step(self, error, *learner, optimiser=ADAM, rate=1e-2)
        gamma, ended = jnp.where(rollout.terminated, 0, self.gamma), rollout.ended
        scale, bonus = scale.apply(
            metrics["per_row"].reshape(ended.shape), gamma, ended, rollout.valid
        )

        def head(i):
            decision = rollout.decision._replace(value=rollout.decision.value[..., i : i + 1])
            return rollout._replace(
                decision=decision, next_value=rollout.next_value[..., i : i + 1]
            )

        state, batch, _ = super().batch(state, head(0))
        curious = super().batch(state._replace(reward_scale=None), head(1)._replace(reward=bonus))[
            1
        ]
        batch = batch._replace(
            advantage=batch.advantage + self.bonus_weight * curious.advantage,
            target=jnp.concatenate([batch.target, curious.target], axis=-1),
            value=rollout.decision.value,
        )
        return state._replace(extra=(target, *learner, scale)), batch, {"novelty": metrics["loss"]}
