"""The unit of work that the supervisor runs in a thread, and a simulation steps directly."""

from typing import Protocol

from pilotage.onboard.errors import PilotageError


class Worker(Protocol):
    def wait(self) -> None:
        """Block until there is input for `step`, or until a short timeout."""

    def step(self, now_s: float, /) -> None:
        """Process the pending input. `now_s` is on the clock that stamps frames and telemetry."""

    def close(self) -> None:
        """Release sockets, files and child processes."""


class EndOfInput(Exception):
    """Raised by a worker to end the daemon successfully, as at the end of a video file."""


class FatalError(PilotageError):
    """Raised by a worker to end the daemon, because no restart can succeed with these settings."""
