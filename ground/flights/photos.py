"""A directory of geotagged drone photos as a flight."""

import logging
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from pilotage.ground.flights.captures import (
    apply_overrides,
    make_samples,
    read_oriented_camera,
    require_columns,
    resolve_camera,
    select_rows,
    tabulate_records,
)
from pilotage.ground.flights.overrides import ReplayOverrides
from pilotage.ground.flights.photo_metadata import PhotoMetadata, read_photo_metadata
from pilotage.onboard.arrays import Image
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import Flight, read_image

log = logging.getLogger(__name__)


def _read_usable_photos(paths: list[Path]) -> list[PhotoMetadata]:
    photos, errors = [], []
    for path in paths:
        try:
            photos.append(read_photo_metadata(path))
        except PilotageError as error:
            errors.append(error)
    if not photos:
        raise errors[0]
    if errors:
        log.warning("%d files are left out; the first: %s", len(errors), errors[0])
    return photos


def _select_camera(photos: list[PhotoMetadata]) -> list[PhotoMetadata]:
    """The photos of one camera: colour before thermal, then the most used, then the widest."""
    groups = defaultdict(list)
    for photo in photos:
        groups[photo.camera_name, photo.is_colour, max(photo.size), min(photo.size)].append(photo)

    def rank_group(group: list[PhotoMetadata]) -> tuple[float, ...]:
        focal_35_mm = np.nan_to_num(group[0].record.focal_35_mm, nan=np.inf)
        return group[0].is_colour, len(group), -focal_35_mm, max(group[0].size)

    selected = max(groups.values(), key=rank_group)
    if len(selected) < len(photos):
        log.warning(
            "%d photos differ from %s in camera or size, and are left out",
            len(photos) - len(selected),
            selected[0].path.name,
        )
    return selected


def open_photo_flight(directory: Path, paths: list[Path], overrides: ReplayOverrides) -> Flight:
    photos = sorted(_select_camera(_read_usable_photos(paths)), key=lambda p: p.record.time_s)
    ((size, _),) = Counter(photo.size for photo in photos).most_common(1)
    first = next(photo for photo in photos if photo.size == size)
    columns = tabulate_records([photo.record for photo in photos])
    apply_overrides(directory, columns, overrides)
    require_columns(first.path, columns, ("height_m", "pitch_deg", "yaw_deg"))
    start_time_s = photos[0].record.time_s
    columns["time_s"] = np.round(columns["time_s"] - start_time_s, 6)

    # A portrait photo among landscape ones is rotated to their size, which rolls its camera.
    quarter_turns = {
        photo.path.name: 0
        if photo.size == size
        else (first.quarter_turns - photo.quarter_turns) | 1
        for photo in photos
    }
    columns["roll_deg"] = np.nan_to_num(columns["roll_deg"]) + [
        90 * turns for turns in quarter_turns.values()
    ]

    def load_frame(name: str, reduction: int) -> Image:
        image = read_image(directory / name, reduction)
        return np.ascontiguousarray(np.rot90(image, quarter_turns[name]))

    calibration = None
    if overrides.camera:
        calibration = read_oriented_camera(overrides.camera, size, first.quarter_turns)
    camera, magnifications = resolve_camera(first.path, columns, size, calibration)
    samples = make_samples(columns, camera, magnifications)
    rows = select_rows(directory, list(quarter_turns), samples)
    start_time_utc_s = None if first.utc_offset_s is None else start_time_s - first.utc_offset_s
    return Flight(directory, camera, rows, load_frame, start_time_utc_s)
