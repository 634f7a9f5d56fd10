"""Whether the device computes what a CPU does. Each returns `passed`, and what it measured."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import envs
import jaxrl
from benchmarks.accelerator.jobs import SMALL_NETWORK
from benchmarks.accelerator.network import agent_for, gradient, outputs, random_minibatch
from benchmarks.speed.our_contender import Job
from benchmarks.speed.synthetic_frames import SyntheticFrames
from envs.procgen.engine.painter import PAINTER_TRIAL, paint
from envs.procgen.jax_env import FRAME_SIDE
from jaxrl.backend.platforms import exact_products
from jaxrl.kernels.cuda import build, verdicts
from jaxrl.kernels.native.build import BuildError
from jaxrl.run.storage.checkpoints import read_latest
from jaxrl.run.storage.folder import RunFolder

PARITY_ROWS = 32
# Products in TF32 would miss the first. The second allows for a relu that rounding has flipped.
OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 5e-5, 2e-3
LEAST_COSINE, BFLOAT16_TOLERANCE = 0.99, 0.1
GAME_STEPS = 100
# A position that is rounded otherwise may move a sprite's edge by a pixel.
MOST_PIXELS_DIFFERING = 1e-3
LEAST_RETURN = 195  # Random play gets 22.


type Check = Callable[[Job], dict[str, Any]]


def _lack_of_cuda() -> str | None:
    try:
        return None if build.has_gpu() and build.toolchain() else "no NVIDIA GPU"
    except BuildError as error:
        return str(error)


def _where_possible(check: Check) -> Check:
    """A machine that cannot build our trunk has not failed its check."""

    @functools.wraps(check)
    def checked(job: Job) -> dict[str, Any]:
        lack = job["kernels"] == "native" and _lack_of_cuda()
        return {"absent": lack} if lack else check(job)

    return checked


@_where_possible
def parity(job: Job) -> dict[str, Any]:
    """UGTC's values and gradient, against the CPU path that the tests hold to PyTorch's."""
    cpu, device = jax.devices("cpu")[0], jax.devices()[0]
    with jax.default_device(cpu):
        draw = functools.partial(random_minibatch, agent_for(job, "portable"), PARITY_ROWS)
        inputs = jax.device_get(jax.jit(draw)(jax.random.key(0)))

    def computed(where: Any, path: str, precision: str) -> list[np.ndarray]:
        agent = agent_for(job, path, precision)
        with exact_products():
            both = jax.jit(lambda *x: (outputs(agent, *x)[1], gradient(agent, *x)))
            found = jax.device_get(both(*jax.device_put(inputs, where)))
        return [np.concatenate(jax.tree.leaves(x), axis=None, dtype=float) for x in found]

    exact = computed(cpu, "portable", "float32")
    output_error, gradient_error = (
        float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
        for ours, theirs in zip(computed(device, "xla", "float32"), exact, strict=True)
    )
    rough_values, rough = computed(device, job["kernels"], "bfloat16")
    rough_error = float(np.linalg.norm(rough_values - exact[0]) / np.linalg.norm(exact[0]))
    length = float(np.linalg.norm(rough) / np.linalg.norm(exact[1]))
    cosine = float(rough @ exact[1] / np.linalg.norm(rough) / np.linalg.norm(exact[1]))
    close = output_error < OUTPUT_TOLERANCE and gradient_error < GRADIENT_TOLERANCE
    close &= rough_error < BFLOAT16_TOLERANCE and abs(length - 1) < BFLOAT16_TOLERANCE
    errors = {"value_error": output_error, "gradient_error": gradient_error}
    errors |= {"bfloat16_value_error": rough_error, "bfloat16_gradient_length": length}
    return {"passed": close and cosine > LEAST_COSINE, **errors, "bfloat16_cosine": cosine}


def games(job: Job) -> dict[str, Any]:
    """The JAX engine's bigfish, with the same levels and actions on the device and on a CPU."""
    env: Any = envs.make("bigfish", engine="jax")
    game, count = env.game, job["num_envs"]
    actions = np.random.default_rng(0).integers(15, size=(count, GAME_STEPS), dtype=np.int32)

    def play(texels: jax.Array, level: jax.Array, actions: jax.Array) -> Any:
        def step(state: Any, action: jax.Array) -> Any:
            state, result = env.advance(state, action)
            return state, (result.reward, result.over)

        state, results = jax.lax.scan(step, env.start(level), actions)
        return paint(texels, game.scene(state.game, state.time, FRAME_SIDE)), results

    inputs = np.asarray(game.art.texels), np.arange(count, dtype=np.int32), actions
    (frames, results), (cpu_frames, cpu_results) = (
        jax.device_get(jax.jit(jax.vmap(play, (None, 0, 0)))(*jax.device_put(inputs, device)))
        for device in (jax.devices()[0], jax.devices("cpu")[0])
    )
    same = all(map(np.array_equal, results, cpu_results))
    differing = float((frames != cpu_frames).any(axis=-1).mean())
    passed = same and differing <= MOST_PIXELS_DIFFERING
    row: dict[str, Any] = {"passed": passed, "same_rewards_and_ends": same}
    row["pixels_differing"] = differing
    if _lack_of_cuda():
        return row
    # `paint` would hide a wrong kernel, by giving way to XLA's.
    ours = verdicts.verdict(PAINTER_TRIAL, needed=True)
    row |= {"our_painter_agrees": ours.agrees, "our_painters_speedup": ours.speedup}
    return row | {"passed": passed and ours.agrees, "against_our_painter": ours.reason}


@_where_possible
def resume(job: Job) -> dict[str, Any]:
    """With `deterministic`, two updates against one, a checkpoint, and one more."""
    names = "num_envs", "num_steps", "kernels", "precision", "num_devices", *SMALL_NETWORK
    settings = {name: job[name] for name in names if name in job}
    settings |= {"deterministic": True, "anneal_lr": False, "num_minibatches": 1}
    train = functools.partial(jaxrl.train, SyntheticFrames(), "ugtc", eval_episodes=0)
    steps = job["num_envs"] * job["num_steps"]
    with tempfile.TemporaryDirectory() as scratch:
        whole, parted = Path(scratch, "whole"), Path(scratch, "parted")
        train(run_dir=whole, total_steps=2 * steps, **settings)
        train(run_dir=parted, total_steps=steps, **settings)
        train(resume=parted, total_steps=2 * steps)
        ours, theirs = _last_arrays(parted), _last_arrays(whole)
    differing = sum(not np.array_equal(ours[name], x) for name, x in theirs.items())
    return {"passed": not differing, "arrays": len(theirs), "arrays_differing": differing}


def _last_arrays(run: Path) -> dict[str, Any]:
    checkpoint = read_latest(RunFolder(run).checkpoints_of(range(1, 2)))
    assert checkpoint
    return checkpoint.arrays


def learning(job: Job) -> dict[str, Any]:
    """PPO's defaults on CartPole."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"total_steps": job["total_steps"], "eval_interval": 0, "num_devices": 1}
        score = jaxrl.train(envs.make("CartPole-v1"), run_dir=scratch, **settings)["final_eval"]
    return {"passed": score >= LEAST_RETURN, "cartpole_return": score}
