"""The Procgen collector with a negligible network, beside bare EnvPool. This bounds a GPU."""

import sys
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import envs
from benchmarks.peers.worker import read_job, serve
from benchmarks.speed.options import BenchmarkOptions
from benchmarks.speed.timing import Contender, race, ratios
from envs.adapters.envpool_batch import import_envpool
from envs.procgen import SPEC, task_id
from jaxrl.config.factory import make_agent
from jaxrl.config.groups import Config
from jaxrl.core.distributions import Categorical
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.outputs import Outputs
from jaxrl.parts.estimators import UGTC
from jaxrl.runners.host.trainer import HostedTrainer
from jaxrl.runners.pools import environment_seeds

GAMES = ("bigfish", "coinrun")  # The quickest to step, and among the slowest.
BARE = "bare EnvPool"
WAYS = {"jaxrl, one pool": "off", "jaxrl, half pools": "on"}


class OnePixel(ActorCritic):
    """Costs nothing, but its actions still wait for the frames."""

    __hash__ = ActorCritic.__hash__

    @nn.compact
    def __call__(self, obs: Any, *_: Any, **__: Any) -> Outputs:
        score = obs[:, 0, 0, :1] * self.param("scale", nn.initializers.zeros, (1,))
        return Outputs(Categorical(jnp.tile(score, 15)), jnp.tile(score, self.value_heads))


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    races, command = {}, [sys.executable, "-m", "benchmarks.speed.procgen_collector"]
    for game in GAMES:
        job = {**envs.make(game).preset, "env": game}
        job["total_steps"] = job["num_envs"] * job["num_steps"]
        jobs = {BARE: job} | {name: job | {"split_pool": way} for name, way in WAYS.items()}
        contenders = [Contender(n, command, job) for n, job in jobs.items() if options.wants(n)]
        results = race(contenders, options.short_rounds)
        pairs = [(name, BARE) for name in WAYS]
        races[game] = {"settings": job, "contenders": results, "ratios": ratios(results, pairs)}
    return {"races": races}


def bare_envpool(job: dict[str, Any]) -> Callable[[], None]:
    """Random actions drawn beforehand, EnvPool's own resets, and nothing kept."""
    pool = import_envpool().make(
        task_id(job["env"], job["distribution_mode"]),
        "gymnasium",
        num_envs=job["num_envs"],
        seed=environment_seeds(1, job["num_envs"]),
        num_levels=job["num_levels"],
        channel_first=False,
    )
    pool.reset()
    actions = np.random.default_rng(0).integers(15, size=(job["num_steps"], job["num_envs"]))

    def rollout() -> None:
        for row in actions.astype(np.int32):
            pool.step(row)

    return rollout


def _ours(job: dict[str, Any]) -> Callable[[], None]:
    config, env = Config(estimator=UGTC()).override(job), envs.make(job["env"])
    agent = make_agent(config, env, Kernels())
    agent.network = OnePixel(SPEC, config.network, 4, Kernels())
    trainer = HostedTrainer(agent, env, config.run)  # type: ignore[arg-type]
    trainer.wait()
    state = trainer.start(1)
    return lambda: jax.block_until_ready(trainer.collect(state.agent, state.key))


def main() -> None:
    job = read_job()
    rollout = (_ours if "split_pool" in job else bare_envpool)(job)

    def one_round() -> dict[str, float]:
        rollout()
        return {}

    serve(one_round, version=f"envpool {import_envpool().__version__}")


if __name__ == "__main__":
    main()
