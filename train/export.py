"""Writes a run's policy as StableHLO, ONNX and safetensors, which need no jaxrl."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Literal

from envs import registry
from jaxrl.config.named_code import import_named
from jaxrl.config.yaml_file import read_settings
from jaxrl.core.spaces import Spec
from jaxrl.export.formats import FORMATS, Graph
from jaxrl.run.storage.folder import RunFolder, replacing
from jaxrl.run.storage.loading import load
from jaxrl.runners.devices.selection import stay_on_cpu
from jaxrl.runners.play.policy import Policy
from jaxrl.support.errors import UserError
from jaxrl.support.files import as_json, local_path
from jaxrl.support.progress import say
from jaxrl.support.settings import Index, override, settings, values_of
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
    env: str | None = None
    """The same for its environment, which only a run that did not store its types needs."""


def main(argv: list[str]) -> Path:
    paths, words = flags.split_paths(argv, [ExportOptions])
    prog = "python -m train.export RUN"
    options = flags.parse(words, {"options": ExportOptions()}, prog, __doc__)["options"]
    if len(paths) != 1 or not options.formats:
        raise UserError("Name one run folder, and at least one format.")
    stay_on_cpu()
    folder = RunFolder.existing(paths[0])
    choice = {name: getattr(options, name) for name in ("seed", "latest", "agent", "network")}
    policy = load(folder.path, precision="float32", **choice)
    seed = folder.saved_seeds()[0] if options.seed is None else options.seed
    has_graph = bool({*options.formats} - {"safetensors"})
    if has_graph:
        spec = _with_declared_types(policy.spec, folder, options.env)
        policy = dataclasses.replace(policy, network=policy.network.clone(spec=spec))

    files = {f"policy.{name}": _converted(policy, name) for name in options.formats}
    about = {"algo": folder.identity()["algo"], "seed": seed, "timesteps": policy.timesteps}
    if has_graph:
        about |= Graph.of(policy).describe()
    files["policy.json"] = f"{as_json(about, indent=2)}\n".encode()
    out = local_path(options.out or folder.path / "exports" / f"seed{seed}-{policy.timesteps}")
    _write_all(files, out)
    say(f"Wrote {', '.join(files)} in {out}")
    return out


def _with_declared_types(spec: Spec, folder: RunFolder, env: str | None) -> Spec:
    """Where a run did not store the types of its observations, its environment still has them."""
    if not (stored := spec.translation) or not any(
        part.their_dtype is None and (part.factor or part.dtype != "uint8") for part in stored.parts
    ):
        return spec
    try:
        declared = _environment_spec(folder, env, spec.reading).translation
    except Exception as error:  # A user's environment may raise anything, and acting needs none.
        say(f"Inputs keep the types that the policy reads, for want of its environment: {error}")
        return spec
    types = {part.keys: part.their_dtype for part in declared.parts} if declared else {}
    parts = [dataclasses.replace(part, their_dtype=types.get(part.keys)) for part in stored.parts]
    return dataclasses.replace(spec, translation=dataclasses.replace(stored, parts=tuple(parts)))


def _environment_spec(folder: RunFolder, name: str | None, reading: int) -> Spec:
    stored = read_settings(folder.config)
    import_named({"wrapper": stored.get("wrapper")}, folder.path)
    if name is None:
        import_named({"env": (name := str(stored["env"]))}, folder.path)
    entry = registry.find(name, stored.get("env_options"))
    options = override(entry.options, stored | dict(entry.fixed))
    return entry.make({}, values_of(options)).with_reading(reading).spec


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
