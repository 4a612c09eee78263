"""Overhead training imagery, packed into one texture with a segmentation for augmentation."""

from collections import defaultdict
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from skimage.segmentation import felzenszwalb

from pilotage.models import naip
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import read_image

SEGMENT_ID_COUNT = 128
MAX_DATE_COUNT = 4
_MAX_IMAGE_PX = 8192
_TEXTURE_WIDTH_PX = 16384
_MULTI_DATE_WEIGHT = 3.0  # real change between dates teaches more than synthetic change
_SOURCE_AREA_EXPONENT = 0.6  # below 1, small sources are sampled more often than their share


@dataclass(frozen=True)
class PackedImagery:
    """A place is a piece of ground with aligned images of one or more dates."""

    texture: Array  # (rows, columns, 4) uint8: B, G, R and the segment map
    origins: Array  # (places, MAX_DATE_COUNT, 2): x, y of each date in the texture
    sizes: Array  # (places, 2): width, height
    date_counts: Array  # (places,)
    weights: Array  # (places,): relative sampling probability


def list_places(data_directory: Path) -> list[list[Path]]:
    """List the dates of each training place in `train/naip` and `train/overhead`."""
    dates = defaultdict(list)
    for path in sorted((data_directory / "train" / "overhead").glob("*/*.webp")):
        dates[path.parent, path.stem.rpartition("_")[0]].append(path)
    places = [*naip.list_places(data_directory), *dates.values()]
    return [paths[:MAX_DATE_COUNT] for paths in places]


def read_layers(path: Path) -> Array:
    """Return B, G, R and 2 * segment id + 1 if the segment may be a roof or a tree."""
    image = read_image(path)
    if max(image.shape) > _MAX_IMAGE_PX:
        raise PilotageError(f"{path} exceeds {_MAX_IMAGE_PX} pixels a side: split it into tiles")
    reduced = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    labels = felzenszwalb(reduced, scale=120, sigma=0.5, min_size=14)
    area = np.bincount(labels.ravel())
    variance = sum(
        np.bincount(labels.ravel(), axis.ravel() ** 2.0) / area
        - (np.bincount(labels.ravel(), axis.ravel()) / area) ** 2
        for axis in np.indices(labels.shape)
    )
    is_elevated = (area < 2500) & (variance < 0.45 * area)  # compact: neither road nor field
    segments = (labels * 37 % SEGMENT_ID_COUNT * 2 + is_elevated[labels]).astype(np.uint8)
    return np.dstack(
        [image, cv2.resize(segments, image.shape[1::-1], interpolation=cv2.INTER_NEAREST)]
    )


def pack_imagery(places: list[list[Path]], executor: Executor) -> PackedImagery:
    """Segment the images of `places` and pack them in rows of decreasing height."""
    paths = [path for dates in places for path in dates]
    images = dict(zip(paths, executor.map(read_layers, paths, chunksize=4), strict=True))
    origins, x, y, row_height = {}, 0, 0, 0
    for path in sorted(paths, key=lambda path: -len(images[path])):
        height, width = images[path].shape[:2]
        if x + width > _TEXTURE_WIDTH_PX:
            x, y, row_height = 0, y + row_height, 0
        origins[path] = x, y
        x, row_height = x + width, max(row_height, height)
    texture = np.zeros((y + row_height, _TEXTURE_WIDTH_PX, 4), np.uint8)
    for path, (x, y) in origins.items():
        height, width = images[path].shape[:2]
        texture[y : y + height, x : x + width] = images[path]

    sizes = np.array([np.min([images[p].shape[1::-1] for p in dates], 0) for dates in places])
    date_counts = np.array([len(dates) for dates in places])
    areas = sizes.prod(axis=1) * np.where(date_counts > 1, _MULTI_DATE_WEIGHT, 1.0)
    source_areas: dict[Path, float] = defaultdict(float)
    for dates, area in zip(places, areas, strict=True):
        source_areas[dates[0].parent] += area
    weights = areas * [source_areas[d[0].parent] ** (_SOURCE_AREA_EXPONENT - 1) for d in places]
    padded = [[origins[dates[i % len(dates)]] for i in range(MAX_DATE_COUNT)] for dates in places]
    return PackedImagery(texture, np.array(padded), sizes, date_counts, weights)
