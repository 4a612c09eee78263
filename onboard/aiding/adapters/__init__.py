"""One module for each autopilot. A module registers its adapter as `ADAPTER_CLASS`."""

import importlib
import pkgutil
from functools import cache
from typing import Any

from pilotage.onboard.aiding.adapters.protocol import AutopilotAdapter


@cache
def _list_adapter_classes() -> list[type[AutopilotAdapter]]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    modules = map(importlib.import_module, names)
    return [module.ADAPTER_CLASS for module in modules if hasattr(module, "ADAPTER_CLASS")]


def create_adapter(heartbeat: Any) -> AutopilotAdapter | None:
    """A new adapter for the sender of `heartbeat`, or None if there is none."""
    return next((cls() for cls in _list_adapter_classes() if cls.supports(heartbeat)), None)
