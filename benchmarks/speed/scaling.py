"""Speed and memory of PPO on JAX environments, over batch sizes and device counts."""

from pathlib import Path
from typing import Any

import envs
from benchmarks.speed.hardware import hardware
from benchmarks.speed.options import OURS, BenchmarkOptions
from benchmarks.speed.timing import Contender, race, ratios

TASKS = ("CartPole-v1", "Breakout-MinAtar")
SIZES = (16, 64, 256, 1024, 4096, 16_384)
COMPARED = (1024, 16_384)
SHARED_OUT = 4096
NUM_STEPS = 32
LEAST_ROUND_STEPS = 2**16
SIMULATED = (1, 2, 4)


def benchmark(options: BenchmarkOptions) -> dict[str, Any]:
    races = {}
    for task in TASKS:
        names = {size: f"{size:,} environments" for size in SIZES}
        sizes = [Contender(name, OURS, _job(task, size, 1)) for size, name in names.items()]
        pairs = [(names[COMPARED[1]], names[COMPARED[0]])]
        races[task] = _race(sizes, pairs, options)

    on_cpu, visible = hardware().platform == "cpu", len(hardware().devices)
    counts = SIMULATED if on_cpu else [2**n for n in range(visible.bit_length())]
    devices = [
        Contender(
            f"{count} {'simulated ' * on_cpu}device{'s' * (count > 1)}",
            OURS,
            _job(TASKS[0], SHARED_OUT, count),
            environment={"JAX_NUM_CPU_DEVICES": str(count)},
        )
        for count in counts
    ]
    pairs = [(contender.name, devices[0].name) for contender in devices[1:]]
    races[f"{TASKS[0]}, {SHARED_OUT:,} environments"] = _race(devices, pairs, options)

    picture = Path(options.json or "scaling.json").expanduser().with_suffix(".png")
    draw(races, picture)
    return {"races": races, "plot": picture.name}


def _job(task: str, num_envs: int, num_devices: int) -> dict[str, Any]:
    """The task's defaults, so minibatches grow with the batch, on shorter rollouts."""
    job = {**envs.make(task).preset, "algo": "ppo", "env": task, "num_devices": num_devices}
    job |= {"num_envs": num_envs, "num_steps": NUM_STEPS, "anneal_lr": False}
    return job | {"total_steps": max(LEAST_ROUND_STEPS, num_envs * NUM_STEPS)}


def _race(
    contenders: list[Contender], pairs: list[tuple[str, str]], options: BenchmarkOptions
) -> dict[str, Any]:
    contenders = [contender for contender in contenders if options.wants(contender.name)]
    results = race(contenders, options.rounds)
    for contender in contenders:
        result, job = results[contender.name], contender.job
        result |= {name: job[name] for name in ("num_envs", "num_devices")}
        if "program_bytes" in result:
            steps_on_each = job["num_envs"] * NUM_STEPS / job["num_devices"]
            result["bytes_per_step"] = result["program_bytes"] / steps_on_each
    return {"contenders": results, "ratios": ratios(results, pairs)}


def draw(races: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    speed, memory, devices = figure.subplots(1, 3)
    for title, results in races.items():
        rows = [row for row in results["contenders"].values() if "rounds" in row]
        axes, across = (speed, "num_envs") if title in TASKS else (devices, "num_devices")
        x = [row[across] for row in rows]
        low, middle, high = (
            [r["steps_per_sec"][k] for r in rows] for k in ("min", "median", "max")
        )
        axes.plot(x, middle, "o-", label=title)
        axes.fill_between(x, low, high, alpha=0.2)
        ticked = [axes]
        if title in TASKS:
            memory.plot(x, [row["bytes_per_step"] for row in rows], "o-", label=title)
            ticked.append(memory)
        for each in ticked:
            each.set_xscale("log")
            each.set_xticks(x, [f"{value:,}" for value in x])
    simulated = "simulated CPU devices on the same cores" * (hardware().platform == "cpu")
    speed.set(xlabel="environments", ylabel="steps/s")
    memory.set(xlabel="environments", ylabel="program memory per step, bytes")
    devices.set(xlabel=simulated or "devices", ylabel="steps/s")
    for axes in (speed, memory, devices):
        axes.minorticks_off()
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend(frameon=False)
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)
