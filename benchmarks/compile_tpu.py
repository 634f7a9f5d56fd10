"""Compiles the real acting and update programs for a TPU v5e 2x4, with no TPU present."""

import collections
import importlib.metadata
import os
import re
import sys
from typing import Any

import jax
from jax.experimental import topologies

import envs
from benchmarks.outputs import writable
from benchmarks.packages import installed_apart
from benchmarks.speed.synthetic_frames import SyntheticFrames
from envs.registry import find
from jaxrl.backend.program import Program
from jaxrl.config.factory import make_agent, make_trainer
from jaxrl.config.groups import Config
from jaxrl.core.environment import Environment
from jaxrl.kernels.paths import Kernels
from jaxrl.parts.agent import placed
from jaxrl.parts.estimators import UGTC
from jaxrl.run.logging.machine import provenance
from jaxrl.run.storage.folder import write_json
from jaxrl.runners.devices.plan import plan
from jaxrl.support.progress import Progress
from jaxrl.support.settings import settings
from train import flags
from train.command import run
from train.markdown import table

TOPOLOGY = "v5e:2x4"
NO_TPU_HERE = {
    "TPU_SKIP_MDS_QUERY": "1",  # Or the library asks a cloud metadata server what it runs on.
    "TPU_ACCELERATOR_TYPE": "v5litepod-8",
    "TPU_WORKER_HOSTNAMES": "localhost",
}
JOBS: dict[str, dict[str, Any]] = {"bigfish": {}, "Breakout-MinAtar": {"num_envs": 16_384}}
COLLECTIVE = re.compile(
    r"\s(all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)


@settings
class CompileOptions:
    """The compilation."""

    json: str | None = None
    """A file to write the results to."""


def main(argv: list[str]) -> None:
    prog, groups = "python -m benchmarks.compile_tpu", {"options": CompileOptions()}
    output = writable(flags.parse(flags.group_words(argv), groups, prog, __doc__)["options"].json)
    jax.config.update("jax_platforms", "cpu")
    library = _find_libtpu()
    os.environ.update(NO_TPU_HERE)
    devices: Any = topologies.get_topology_desc(platform="tpu", topology_name=TOPOLOGY).devices
    jobs = {name: _compile(name, changes, devices) for name, changes in JOBS.items()}

    print(f"Compiled for {len(devices)} x {devices[0].device_kind} with {library}, not run.")
    print("XLA counts a loop's body once, so FLOPs and collectives are for one pass of each.\n")
    rows = []
    for name, programs in jobs.items():
        for program, row in programs.items():
            counts = ", ".join(f"{n} {kind}" for kind, n in row["collectives"].items()) or "none"
            costs = f"{row['bytes'] / 1e6:,.1f}", f"{row['flops'] / 1e9:,.2f}"
            rows.append((name, program, *costs, counts))
    header = "UGTC on", "Program", "MB per chip", "GFLOP per chip", "Collectives"
    print(*table(header, rows), sep="\n")
    if output:
        about = {"command": prog, **provenance(), "topology": TOPOLOGY, "compiler": library}
        write_json(output, {**about, "settings": JOBS, "programs": jobs})


def _compile(name: str, changes: dict[str, Any], devices: list[Any]) -> dict[str, Any]:
    # Only Procgen's shapes matter here, so EnvPool need not be installed.
    env: Environment = SyntheticFrames() if name == "bigfish" else envs.make(name)
    config = Config(estimator=UGTC()).override(find(name).preset(None) | changes)
    with Progress.waiting(f"compiling {name}"):
        kernels = Kernels("xla", bfloat16=bool(env.spec.images))
        agent = placed(make_agent(config, env), kernels, plan(config.run, env, devices)[0])
        trainer = make_trainer(config, env, agent)
        return {program.name: describe(program) for program in trainer.programs}


def describe(program: Program) -> dict[str, Any]:
    compiled = program.wait()
    costs: Any = compiled.cost_analysis()
    return {
        "bytes": program.memory_bytes(),
        "flops": costs.get("flops", 0.0),
        "collectives": dict(collections.Counter(COLLECTIVE.findall(compiled.as_text() or ""))),
    }


def _find_libtpu() -> str:
    if not list(importlib.metadata.distributions(name="libtpu")):
        needs = importlib.metadata.requires("jax") or []
        wanted = next(need.split(";")[0] for need in needs if need.startswith("libtpu"))
        folder = installed_apart(wanted, f"libtpu-for-jax-{jax.__version__}", "--no-deps")
        sys.path.append(str(folder))
        os.environ["TPU_LIBRARY_PATH"] = str(folder / "libtpu" / "libtpu.so")
    return f"libtpu {importlib.metadata.version('libtpu')}"


if __name__ == "__main__":
    run(main)
