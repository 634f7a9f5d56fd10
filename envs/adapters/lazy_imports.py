"""Postpones modules that another library imports at once but seldom uses."""

import importlib
import sys
from types import ModuleType
from typing import Any


class _StandIn(ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # The import system's own questions.
            raise AttributeError(attribute)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), attribute)


def import_deferring(name: str, deferred: tuple[str, ...]) -> ModuleType:
    """Imports `name`. Only it gets stand-ins for `deferred`, which load the real ones on use."""
    stand_ins = {other: _StandIn(other) for other in deferred if other not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        return importlib.import_module(name)
    finally:
        for other, stand_in in stand_ins.items():
            if sys.modules.get(other) is stand_in:
                del sys.modules[other]
