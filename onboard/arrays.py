"""The kinds of array that cross module boundaries."""

import mmap
from typing import Any

from numpy import ndarray
from numpy.typing import NDArray

Array = NDArray[Any]
"""Numbers; each signature documents the shape."""

Image = NDArray[Any]
"""uint8 pixels, (rows, columns, 3) in OpenCV's BGR order, or (rows, columns) for grey."""


def release_pages(mapped: Array) -> None:
    """Remove a memory-mapped file's pages from the resident set. Their content is kept."""
    owner: Any = mapped
    while isinstance(owner, ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
