"""TD3+BC (Fujimoto and Gu, 2021): TD3 that learns from a file alone, and stays near its actions.

jaxrl sac --total-steps 15k --run-dir runs/teacher
jaxrl record swings.zip --policy runs/teacher --actions greedy --episodes 40
jaxrl agent examples/td3_bc.py:TD3BC --env Pendulum-v1 --data swings.zip --total-steps 15k
"""

import jax

import jaxrl


class TD3BC(jaxrl.TD3):
    """A step is one gradient step. The environment is played only to show how that goes."""

    without_settings = ("learning_starts", "exploration_noise")
    learning_starts, exploration_noise = 0, 0.0
    data: str = "swings.zip"
    """A file from `jaxrl record`."""
    value_weight: jaxrl.NonNegative = 0.5
    """The weight of the critic against that of cloning. The paper's 2.5 is too much on Pendulum."""

    def init(self, key, num_envs):
        state = super().init(key, num_envs)
        return state._replace(replay=self.replay.fill(state.replay, self.data, self.gamma))

    def store(self, state, obs, mask, decision, step):
        return state.replay

    def actor_loss(self, state, outputs, batch):
        action = outputs.policy.action
        q = self.critic_values(state.critics, outputs.features, action)[0]
        scale = self.value_weight / jax.lax.stop_gradient(abs(q).mean())
        return (((action - batch.action) / self.half_width) ** 2).mean() - scale * q.mean()
