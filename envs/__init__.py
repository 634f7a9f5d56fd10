"""Every environment, behind the contract of `jaxrl.environment`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envs.registry import make, make_gymnasium

__all__ = ["make", "make_gymnasium"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that an environment's worker processes do without JAX."""
    if name not in (*__all__, "registry"):
        raise AttributeError(f"module 'envs' has no attribute {name!r}")
    registry = importlib.import_module("envs.registry")
    return registry if name == "registry" else getattr(registry, name)
