"""What PPO's defaults learn on other libraries' JAX suites, and Brax's own PPO beside them."""

import json
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import envs
from benchmarks.failures import last_line
from benchmarks.learning.runs import KEPT, finished_run, named_like
from benchmarks.speed.peer_envs import peer_python
from benchmarks.speed.timing import PEERS
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, write_json
from jaxrl.support.errors import RunFailed
from train.markdown import table

SEED = 1


class Task(NamedTuple):
    env: str
    total_steps: int | None = None
    """By default the preset's."""
    backend: str | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {"backend": self.backend} if self.backend else {}


TASKS = {
    "brax-pendulum": Task("brax/inverted_pendulum", backend="positional"),
    "brax-halfcheetah": Task("brax/halfcheetah", backend="spring"),
    "craftax": Task("craftax/Craftax-Symbolic-v1"),
    "jumanji-2048": Task("jumanji/Game2048-v1"),
    "navix-obstacles": Task("navix/Navix-Dynamic-Obstacles-6x6-Random-v0"),
    "pgx-breakout": Task("pgx/minatar-breakout", 20_000_000),
    "pgx-space-invaders": Task("pgx/minatar-space_invaders", 3_000_000),
    "playground-cartpole": Task("playground/CartpoleBalance"),
    "playground-swingup": Task("playground/CartpoleSwingup"),
    "xminigrid-doorkey": Task("xminigrid/MiniGrid-DoorKey-6x6"),
}
BY_BRAX = "brax-pendulum-theirs"


def check(only: str, python: str | None, runs: Path, out: Path) -> None:
    """Those that the results already hold are not repeated."""
    (folder := out / "suites").mkdir(exist_ok=True)
    for name in named_like(only, [*TASKS, BY_BRAX]):
        if not (path := folder / f"{name}.json").exists():
            if name == BY_BRAX:
                result = _by_brax(TASKS["brax-pendulum"], python)
            else:
                result = _ours(TASKS[name], runs / name)
            command = f"python -m benchmarks.learning suites --only {name}"
            write_json(path, {"command": command, **result})
    results = {path.stem: json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))}
    rows = [
        [name, f"{x['steps']:,}", f"{x['final_eval']:.4g}", f"{x['elapsed_sec'] / 60:.1f}"]
        for name, x in results.items()
    ]
    print(*table(("Run", "Steps", "Evaluation", "Minutes"), rows), sep="\n")


def _ours(task: Task, folder: Path) -> dict[str, Any]:
    budget = {"total_steps": task.total_steps} if task.total_steps else {}
    summary = finished_run(folder, envs.make(task.env, **task.options), "ppo", seed=SEED, **budget)
    rows = [row for row in read_rows(RunFolder(folder).train_log) if row["episodes"]]
    return {
        "env": task.env,
        "env_options": task.options,
        "steps": summary["total_timesteps"],
        "first_return": rows[0]["episode_return"],
        "last_return": rows[-1]["episode_return"],
        **{key: summary[key] for key in (*KEPT, "elapsed_sec", "compile_sec")},
    }


def _by_brax(task: Task, python: str | None) -> dict[str, Any]:
    steps = envs.make(task.env, **task.options).preset["total_steps"]
    job = {"env": task.env.removeprefix("brax/"), "env_options": task.options, "seed": SEED}
    words = [str(PEERS / "brax_ppo.py"), json.dumps(job | {"total_steps": steps})]
    command = [peer_python("brax", [python] if python else []), *words]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RunFailed(f"Brax's PPO failed: {last_line(done.stderr, done.returncode)}")
    return job | json.loads(done.stdout.splitlines()[-1])
