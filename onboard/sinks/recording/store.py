"""A directory of numbered flights, and the space that is left for more."""

import logging
import shutil
from pathlib import Path

from pilotage.onboard.formats.flight import METADATA_FILE

log = logging.getLogger(__name__)

RESERVE_BYTES = 200_000_000  # left for the system


def _list_numbered_directories(parent: Path) -> list[Path]:
    paths = (path for path in parent.glob("[0-9]*") if path.name.isdecimal())
    return sorted(paths, key=lambda path: int(path.name))


def create_run_directory(parent: Path) -> Path:
    """Numbered, because a drone's clock cannot be trusted; no earlier run is overwritten."""
    last_number = max((int(p.name) for p in _list_numbered_directories(parent)), default=0)
    directory = parent / f"{last_number + 1:04d}"
    directory.mkdir(parents=True)
    return directory


def _measure_size_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


class RecordingStore:
    """`current` is the flight being written, which is never deleted; `current_bytes` its size."""

    def __init__(self, directory: Path, quota_gb: float, deletes_oldest: bool) -> None:
        self.directory = directory
        self._quota_bytes, self._deletes_oldest = quota_gb * 1e9, deletes_oldest
        self._finished_sizes: dict[Path, int] = {}

    def get_available_bytes(self, current: Path | None = None, current_bytes: int = 0) -> float:
        self.directory.mkdir(parents=True, exist_ok=True)
        self._finished_sizes = {
            path: self._finished_sizes.get(path) or _measure_size_bytes(path)
            for path in _list_numbered_directories(self.directory)
            if path != current and (path / METADATA_FILE).exists()
        }
        quota_left_bytes = self._quota_bytes - sum(self._finished_sizes.values()) - current_bytes
        return min(quota_left_bytes, shutil.disk_usage(self.directory).free - RESERVE_BYTES)

    def free_space(self, current: Path | None = None, current_bytes: int = 0) -> bool:
        """Delete the oldest flights if that is needed and allowed. Return whether space is left."""
        while self.get_available_bytes(current, current_bytes) <= 0:
            if not (self._deletes_oldest and self._finished_sizes):
                return False
            log.warning("deleting %s to free space", oldest := next(iter(self._finished_sizes)))
            shutil.rmtree(oldest)
        return True
