"""A run's settings, resolved in one place, and the agent and trainer that they describe."""

from jaxrl.config.groups import FREE_ON_RESUME, INCIDENTAL, Config, brought_up_to_date
from jaxrl.runners.settings import RunSettings

__all__ = ["FREE_ON_RESUME", "INCIDENTAL", "Config", "RunSettings", "brought_up_to_date"]
