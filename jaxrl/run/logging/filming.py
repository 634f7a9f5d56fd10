"""Films greedy episodes while a run trains. Nothing that goes wrong here stops the run."""

import functools
from pathlib import Path

import jax

from jaxrl.core.environment import Environment, JaxEnv
from jaxrl.networks.base import Network
from jaxrl.networks.policy import PolicyState
from jaxrl.run.logging.video import encode, film, pictures
from jaxrl.runners.play.policy import Policy
from jaxrl.runners.pools import JaxPool
from jaxrl.support.errors import UserError
from jaxrl.support.progress import say


class Filmer:
    def __init__(self, network: Network, env: Environment, folder: Path) -> None:
        self._network, self._env, self._folder, self._on = network, env, folder, True

    def film(self, weights: PolicyState, seed: int, steps: int, task: int | None) -> Path | None:
        """The file, unless videos cannot be made. `task` is the frontier of a curriculum."""
        if not self._on:
            return None
        policy, env = Policy(self._network, jax.device_put(weights)), self._env
        path = self._folder / f"seed{seed}-{steps}-training.mp4"
        try:
            if isinstance(env, JaxEnv):
                encode(
                    pictures(policy, env, self._pool, self._pool.reset(task)), env.video_fps, path
                )
            else:
                film(policy, env, seed, True, path)
        except (UserError, OSError) as error:
            say(f"Training goes on without videos. {error}")
            self._on = False
        return path if self._on else None

    @functools.cached_property
    def _pool(self) -> JaxPool:
        """Kept, so that it compiles once."""
        assert isinstance(self._env, JaxEnv)
        return JaxPool(self._env, 1, 0)
