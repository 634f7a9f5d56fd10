"""One seed of a preset on one game, and the file that outlives its run folder."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import envs
from benchmarks.learning.runs import KEPT, evaluated, finished_run
from envs.procgen import ProcgenOptions
from envs.registry import find
from jaxrl.config.methods import default_config
from jaxrl.core.environment import Environment
from jaxrl.run.logging.tables import read_rows
from jaxrl.run.storage.folder import RunFolder, write_text
from jaxrl.run.storage.resume import check_unchanged
from jaxrl.run.training import make_request
from jaxrl.support.errors import UserError
from jaxrl.support.files import as_json
from jaxrl.support.settings import option_types

PROG = "python -m benchmarks.procgen"
EPISODES, CURVE_POINTS = 256, 30

type Result = dict[str, Any]


class Job(NamedTuple):
    preset: str
    total_steps: int
    game: str
    seed: int

    @classmethod
    def of(cls, preset: str, total_steps: int | None, game: str, seed: int) -> "Job":
        own = find(game).preset(preset)["total_steps"]
        return cls(preset, own if total_steps is None else total_steps, game, seed)

    @property
    def title(self) -> str:
        return f"{self.preset}-{self.total_steps / 1e6:.12g}M"

    @property
    def name(self) -> str:
        return f"{self.game}-{self.seed}"

    @property
    def command(self) -> str:
        flags = f"--total-steps {self.total_steps} --games {self.game} --seeds {self.seed}"
        return f"{PROG} --preset {self.preset} {flags}"

    @property
    def settings(self) -> dict[str, Any]:
        """Those of the preset that PPO reads, as a file would give them back."""
        read = {*default_config("ppo").values(), *option_types(ProcgenOptions)} - self._own.keys()
        values = find(self.game).preset(self.preset) | {"engine": "jax"}
        return json.loads(as_json({name: x for name, x in values.items() if name in read}))

    @property
    def _own(self) -> dict[str, int]:
        return {"total_steps": self.total_steps, "seed": self.seed, "eval_episodes": EPISODES}

    def environment(self) -> Environment:
        return envs.make(self.game, preset=self.preset, engine="jax")

    def file_in(self, out: Path) -> Path:
        return out / f"{self.name}.json"

    def read(self, out: Path) -> Result:
        try:
            result = json.loads((path := self.file_in(out)).read_bytes())
            found = {"command": result["command"], **result["settings"]}
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{path} is damaged. Move it away, and it is made again.") from None
        wanted = {"command": self.command, **self.settings}
        for name in wanted | found:
            if found.get(name) != wanted.get(name):
                raise UserError(
                    f"{path} was made with {name} {found.get(name)!r}, not {wanted.get(name)!r}. "
                    "Choose another --out and --runs."
                )
        return result

    def train(self, runs: Path, out: Path) -> None:
        lines = (f"{json.dumps(k)}: {as_json(x)}" for k, x in self._trained(runs).items())
        write_text(self.file_in(out), f"{{\n{',\n'.join(lines)}\n}}\n")

    def _trained(self, runs: Path) -> Result:
        env, folder = self.environment(), RunFolder(runs / self.name)
        if folder.identity_file.exists():
            check_unchanged(folder, make_request(env, "ppo", self._own).config, env)
        summary = finished_run(folder.path, env, "ppo", **self._own)
        return {
            "command": self.command,
            "game": self.game,
            "settings": self.settings,
            **{key: summary[key] for key in (*KEPT, "elapsed_sec", "compile_sec")},
            "eval_std": read_rows(folder.eval_log)[-1]["eval_std"],
            "on_envpool": evaluated(folder.path, "--engine envpool --protocol run")["mean"],
            **_curve(read_rows(folder.train_log)),
        }


def _curve(rows: list[dict[str, float]]) -> dict[str, list[float]]:
    """At the end of each even share of the run, the mean return of that share's episodes."""
    steps, returns, episodes, speed = np.array(
        [[row[x] for x in ("timesteps", "episode_return", "episodes", "sps")] for row in rows]
    ).T
    seconds = np.cumsum(np.diff(steps, prepend=0) / speed)
    shares = np.array_split(np.arange(len(rows)), min(CURVE_POINTS, len(rows)))
    ended = [share[episodes[share] > 0] for share in shares]
    points = [(share[-1], x) for share, x in zip(shares, ended, strict=True) if len(x)]
    return {
        "steps": [int(steps[last]) for last, _ in points],
        "seconds": [round(seconds[last], 1) for last, _ in points],
        "returns": [round(np.average(returns[x], weights=episodes[x]), 3) for _, x in points],
    }
