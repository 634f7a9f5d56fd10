"""Prints an environment's contract, and checks it by random play."""

import os
import statistics

from envs import registry
from jaxrl.core.environment import Environment, JaxEnv
from jaxrl.core.spaces import Box, is_image
from jaxrl.runners.checks.environment import check_declarations, play_randomly
from jaxrl.runners.devices.selection import stay_on_cpu
from jaxrl.support.errors import UserError
from jaxrl.support.settings import Count, override, settings, values_of
from train import flags
from train.command import run

NUM_ENVS = 4


@settings
class DescribeOptions:
    """The check."""

    env: str = ""
    """Any name that the trainers take."""
    num_steps: Count = 1200
    """Random steps in each of four environments."""


def print_contract(env: Environment) -> None:
    spec = env.spec
    print(f"{env}: {'pure JAX' if isinstance(env, JaxEnv) else 'stepped from the host'}")
    for key, space in spec.parts.items():
        print(f"Observation{key and f' {key!r}'}: {space}{', an image' if is_image(space) else ''}")
    bounds = (
        f", from {spec.action.low} to {spec.action.high}" if isinstance(spec.action, Box) else ""
    )
    print(f"Action: {spec.action}{bounds}{', masked' if spec.masked else ''}")
    for remark in env.remarks:
        print(remark)
    print(env.rules, end="", flush=True)


def main(argv: list[str]) -> None:
    words, prog = flags.group_words(argv), "python -m train.describe"
    if (name := flags.single(words, "env")) is None:
        flags.parse(words, {"options": DescribeOptions()}, prog, __doc__)
        raise UserError("Name an environment with --env.")
    if not os.environ.get("JAX_PLATFORMS"):  # Some environments exist only for a GPU.
        stay_on_cpu()
    entry = registry.find(name, words.get("env_options"))
    groups = {
        "options": DescribeOptions(),
        "environment": override(entry.options, entry.preset(None)),
    }
    options, env_options = flags.parse(words, groups, prog, __doc__).values()
    env = entry.make({}, values_of(env_options))
    check_declarations(env)

    print_contract(env)
    trial = play_randomly(env, NUM_ENVS, options.num_steps)
    ends = f"{trial.terminated:,} terminated, {trial.truncated:,} truncated"
    print(f"Episodes in {NUM_ENVS} x {options.num_steps:,} random steps: {ends}.")
    if trial.returns:
        mean_return, mean_length = statistics.fmean(trial.returns), statistics.fmean(trial.lengths)
        print(f"Their mean return was {mean_return:.4g}, and their mean length {mean_length:.4g}.")
    for warning in sorted(trial.warnings):
        print(f"Warning: {warning}")
    print("The contract holds.")


if __name__ == "__main__":
    run(main)
