"""The device of a command that plays a policy, perhaps beside the run that trains it."""

from jaxrl.backend.cache import enable_compilation_cache
from jaxrl.run.training import device_in
from jaxrl.runners.devices.selection import select_device
from jaxrl.runners.devices.sharing import allocate_on_demand
from train import flags


def open_device(words: dict[str, list[str]]) -> None:
    """Before the environment is found: importing one may make JAX look for its devices."""
    if "help" not in words:
        allocate_on_demand()
        select_device(device_in({"device": flags.single(words, "device") or "auto"}))
        enable_compilation_cache()
