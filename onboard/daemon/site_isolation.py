"""Opens a site so that overwriting its files cannot affect a running daemon.

`cp` truncates the file that it overwrites, and reading a truncated memory map raises SIGBUS.
"""

import logging
import shutil
from functools import cache
from pathlib import Path

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.site import MANIFEST_FILE, Site, load_memory_mapped, open_site
from pilotage.onboard.utils.atomic import replace_atomically
from pilotage.onboard.utils.cache_directory import get_cache_directory

log = logging.getLogger(__name__)

MAX_IN_MEMORY_BYTES = 64_000_000


def open_isolated_site(directory: Path) -> Site:
    """Read small arrays into memory, and map large ones from copies in the user's cache."""
    _delete_outdated_copies()
    return open_site(directory, cache(_load_private_array))


def read_site_stamp(directory: Path) -> int | None:
    """A value that changes when the site is copied over, rebuilt or deleted."""
    manifest = directory / MANIFEST_FILE
    return manifest.stat().st_mtime_ns if manifest.exists() else None


def _get_copy_path(source: Path) -> Path:
    status = source.stat()
    copy_directory = get_cache_directory("sites") / source.resolve().relative_to("/")
    return copy_directory / f"{status.st_size}-{status.st_mtime_ns}.copy"


def _delete_outdated_copies() -> None:
    root = get_cache_directory("sites")
    for copy in list(root.rglob("*.copy")):
        source = "/" / copy.parent.relative_to(root)
        if not source.exists() or copy != _get_copy_path(source):
            copy.unlink(missing_ok=True)


def _load_private_array(path: Path) -> Array:
    if path.stat().st_size <= MAX_IN_MEMORY_BYTES:
        array: Array = np.load(path)
        array.flags.writeable = False
        return array
    if not (copy := _get_copy_path(path)).exists():
        log.info("copying %s to %s", path, copy)
        try:
            with replace_atomically(copy, is_durable=True) as staged:
                shutil.copyfile(path, staged)
        except OSError as error:
            log.warning("%s: %s; stop the daemon before you overwrite it", path, error.strerror)
            return load_memory_mapped(path)
    return load_memory_mapped(copy)
