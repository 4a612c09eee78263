"""Atomic replacement of files and directories."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pilotage.onboard.errors import PilotageError


def sync_path(path: Path) -> None:
    """Flush a file or a directory entry list to the storage device."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _create_staging_path(path: Path) -> Iterator[Path]:
    """A path with the name of `path`, in a temporary directory on the same file system."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as directory:
        yield Path(directory, path.name)


@contextmanager
def replace_atomically(path: Path, is_durable: bool = False) -> Iterator[Path]:
    """Yield a file path to write, which replaces `path` only if the block succeeds.

    With `is_durable`, the content reaches the storage device before the replacement.
    """
    if path.is_dir():
        raise PilotageError(f"{path} is a directory; name a file")
    if path.exists() and not path.is_file():  # a pipe or a terminal
        yield path
        return
    path = path.resolve()
    with _create_staging_path(path) as staged:
        yield staged
        if is_durable:
            sync_path(staged)
        staged.replace(path)


@contextmanager
def replace_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty directory, which replaces `path` only if the block succeeds."""
    with _create_staging_path(path) as staged:
        staged.mkdir()
        yield staged
        if path.exists():
            path.rename(staged.with_name(f"{path.name}.previous"))
        staged.rename(path)
