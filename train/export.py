"""Writes a run's policy as StableHLO, ONNX and safetensors, which need no jaxrl."""

import contextlib
from pathlib import Path
from typing import Literal

from jaxrl.core.errors import UserError
from jaxrl.core.files import as_json, local_path
from jaxrl.core.progress import say
from jaxrl.core.settings import Index, settings
from jaxrl.export.formats import FORMATS, Graph
from jaxrl.run.storage.folder import RunFolder, replacing
from jaxrl.run.storage.loading import load
from jaxrl.runners.policy import Policy
from train import flags
from train.command import run


@settings
class ExportOptions:
    """The export. RUN is a run folder."""

    formats: tuple[Literal["stablehlo", "onnx", "safetensors"], ...] = (
        *("stablehlo", "onnx", "safetensors"),
    )
    """Which to write."""
    out: str | None = None
    """The folder to write; by default one in the run's exports/ folder."""
    seed: Index | None = None
    """Which of the run's seeds; by default its first."""
    latest: bool = False
    """Take the latest checkpoint of a run that kept its best."""
    agent: str | None = None
    """Where the run's own agent class is now, if it has moved."""
    network: str | None = None
    """The same for its network."""


def main(argv: list[str]) -> Path:
    paths, words = flags.split_paths(argv, switches=("latest",), lists=("formats",))
    prog = "python -m train.export RUN"
    options = flags.parse(words, {"options": ExportOptions()}, prog, __doc__)["options"]
    if len(paths) != 1 or not options.formats:
        raise UserError("Name one run folder, and at least one format.")
    folder = RunFolder.existing(paths[0])
    choice = {name: getattr(options, name) for name in ("seed", "latest", "agent", "network")}
    policy = load(folder.path, precision="float32", **choice)
    seed = folder.saved_seeds()[0] if options.seed is None else options.seed

    files = {f"policy.{name}": _converted(policy, name) for name in options.formats}
    about = {"algo": folder.identity()["algo"], "seed": seed, "timesteps": policy.timesteps}
    if {*options.formats} - {"safetensors"}:
        about |= Graph.of(policy).describe()
    files["policy.json"] = f"{as_json(about, indent=2)}\n".encode()
    out = local_path(options.out or folder.path / "exports" / f"seed{seed}-{policy.timesteps}")
    _write_all(files, out)
    say(f"Wrote {', '.join(files)} in {out}")
    return out


def _converted(policy: Policy, name: str) -> bytes:
    try:
        return FORMATS[name](policy)
    except ModuleNotFoundError as error:
        raise UserError(f"{name} needs `pip install {error.name}`: the export extra.") from None
    except (ValueError, NotImplementedError) as error:  # Ours, and those of JAX's exporter.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"{name} cannot hold this policy: {reason}. Nothing was written. --formats chooses "
            "others, and safetensors holds any."
        ) from None


def _write_all(files: dict[str, bytes], out: Path) -> None:
    """None takes its name until all are whole."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            for name, content in files.items():
                stack.enter_context(replacing(out / name)).write_bytes(content)
    except OSError as error:
        raise UserError(f"Cannot write in {out}: {error.strerror}.") from None


if __name__ == "__main__":
    run(main)
