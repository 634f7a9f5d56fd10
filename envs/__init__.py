"""Every environment, behind the contract of `jaxrl.core.environment`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envs.combining import mix, wrap
    from envs.registry import make, make_gymnasium

__all__ = ["make", "make_gymnasium", "mix", "wrap"]

# A user's own `envs` folder without an __init__.py would otherwise be hidden by this package.
__path__ = pkgutil.extend_path(__path__, __name__)


def __getattr__(name: str) -> Any:
    """Imported on first use, so that an environment's worker processes do without JAX."""
    if name not in (*__all__, "registry"):
        raise AttributeError(f"module 'envs' has no attribute {name!r}")
    module = importlib.import_module(
        ".combining" if name in ("mix", "wrap") else ".registry", __name__
    )
    return module if name == "registry" else getattr(module, name)
