"""Checks of the paths that a command is to write."""

from collections.abc import Iterable
from pathlib import Path

from pilotage.onboard.errors import PilotageError


def check_figure_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise PilotageError(f"{path} must be a .png, .pdf or .svg file")


def check_distinct_paths(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    used_paths = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in used_paths:
            raise PilotageError(f"{path} would be overwritten, and is in use: name another file")
        used_paths.add(path.resolve())
