"""The extension point for outputs. `registry.py` lists the implementations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.formats.settings import Settings
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.camera import Camera


class ResultSink(Protocol):
    """An output. It has a thread of its own, so it may block without delaying a frame.

    If a call raises or takes over 5 s, the supervisor replaces the sink with a new instance.
    """

    def write(self, stamped: StampedResult, /) -> None:
        """Receive each result in order, except those that expire or overflow while this blocks."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class SinkContext:
    settings: Settings
    site: Site
    camera: Camera
    warn: Callable[[str], None]
    """Shows a short text to the operator."""


SinkFactory = Callable[[SinkContext], ResultSink | None]
"""Returns None if the settings leave this output off."""
