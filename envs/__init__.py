"""Every environment, behind the contract of `jaxrl.environment`."""

from envs.registry import make, make_gymnasium

__all__ = ["make", "make_gymnasium"]
