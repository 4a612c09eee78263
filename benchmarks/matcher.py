"""The dual network alone, on real views that it never trained on.

    python -m benchmarks.matcher [WEIGHTS_DIRECTORY ...]

Compares the given weights with the shipped ones. Each cell is the share of 32 px windows, of 64 px
windows, and of 64 px windows with everything around them blanked, whose best match in a map crop
of up to 448 px is within 16 px of the truth. A flight's truth is the pose near the logged one that
all compared weights together score highest, on the unaltered frame.
"""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import build_cached_site, get_data_directory, read_real_flight
from pilotage.ground.sites.build import SiteSources
from pilotage.models.dual.registration import (
    MAP_PX,
    VIEW_PX,
    Encoder,
    RegisteredView,
    check_windows,
    score_poses,
)
from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.formats.flight import read_image
from pilotage.onboard.geometry.pose import Pose
from pilotage.onboard.geometry.raster import Grid
from pilotage.onboard.inference.runtime import SHIPPED_WEIGHTS
from pilotage.onboard.localization.rectification import Footprint

_YAW_OFFSETS_DEG = (-8, -4, 0, 4, 8)
_HEIGHT_FACTORS = (0.8, 0.9, 1.0, 1.1, 1.2)
_SEARCH_RADIUS_M = 28
_ISOLATED_PX, _ISOLATED_MARGIN_PX = 64, 32


def register_flight(
    name: str, frames: slice, step_m: float, encoders: list[Encoder]
) -> Iterator[RegisteredView]:
    flight = read_real_flight(name)
    site = build_cached_site(SiteSources((flight.directory / "map.tif",)))
    for frame_name, telemetry in flight.rows[frames]:
        attitude, height_m = telemetry.attitude, telemetry.height_m
        footprint = Footprint.from_camera(flight.camera, attitude)
        if not (site.map and footprint and telemetry.gps):
            continue
        position = site.frame.to_local(telemetry.gps)
        poses = [
            Pose(np.append(position, height_m * factor), attitude.add_yaw(yaw_deg))
            for yaw_deg, factor in product(_YAW_OFFSETS_DEG, _HEIGHT_FACTORS)
        ]
        grid = Grid.from_centre(
            position + height_m * footprint.get_centre(attitude), VIEW_PX, step_m
        )
        pyramid = ImagePyramid(flight.read_frame(frame_name), flight.camera)
        scores = score_poses(encoders, pyramid, poses, site.map, grid, _SEARCH_RADIUS_M)
        yield scores.register_view(site.map)


def read_pairs(prefix: str) -> Iterator[RegisteredView]:
    """Use the centre of each aligned pair of dates."""

    def crop_centre(image: Image, size_px: int) -> Image:
        top, left = ((side - size_px) // 2 for side in image.shape[:2])
        return image[top : top + size_px, left : left + size_px].copy()

    for path in sorted((get_data_directory() / "eval" / "pairs").glob(f"{prefix}*_a.jpg")):
        first, second = read_image(path), read_image(path.with_stem(f"{path.stem[:-1]}b"))
        map_image = crop_centre(second, min(MAP_PX, *second.shape[:2]) // 16 * 16)
        mask = np.full((VIEW_PX, VIEW_PX), 255, np.uint8)
        yield RegisteredView(crop_centre(first, VIEW_PX), mask, np.maximum(map_image, 1))


def convert_views(
    views: list[RegisteredView], convert: Callable[[Array], Array]
) -> list[RegisteredView]:
    """`convert` maps the grey image to BGR."""
    return [replace(v, image=convert(cv2.cvtColor(v.image, cv2.COLOR_BGR2GRAY))) for v in views]


def collect_cases(encoders: list[Encoder]) -> dict[str, list[RegisteredView]]:
    campus = list(register_flight("campus", slice(20, None, 10), 1.0, encoders))
    return {
        "tabasalu": list(register_flight("tabasalu", slice(None, None, 4), 1.0, encoders)),
        "tabasalu at 0.5 m": list(register_flight("tabasalu", slice(1, None, 4), 0.5, encoders)),
        "depot": list(register_flight("depot", slice(None), 0.5, encoders)),
        "campus": campus,
        "campus at 30-80 m": list(register_flight("campus", slice(5, 14), 0.5, encoders)),
        "campus, inverted grey": convert_views(campus, lambda grey: cv2.merge([~grey] * 3)),
        # Training does not use this palette.
        "campus, false colour": convert_views(
            campus, lambda grey: cv2.applyColorMap(grey, cv2.COLORMAP_TURBO)
        ),
        **{f"{p} pairs": list(read_pairs(p)) for p in ("sztaki", "levir", "dsifn", "ortholoc")},
    }


def score_views(encoder: Encoder, views: list[RegisteredView]) -> list[float]:
    results: list[list[Array]] = [[], [], []]
    for view in views:
        map_descriptors = encoder.encode_map(view.map_image)
        origin_px = np.full(2, (len(view.map_image) - VIEW_PX) // 2)
        descriptors = encoder.encode_view(view.image, view.mask)
        results[0].append(check_windows(descriptors, map_descriptors, 32, origin_px))
        results[1].append(check_windows(descriptors, map_descriptors, 64, origin_px))
        for x, y in product(range(16, VIEW_PX - _ISOLATED_PX, _ISOLATED_PX), repeat=2):
            image, mask = (
                np.pad(
                    array[y : y + _ISOLATED_PX, x : x + _ISOLATED_PX],
                    [(_ISOLATED_MARGIN_PX,) * 2] * 2 + [(0, 0)] * (array.ndim - 2),
                )
                for array in (view.image, view.mask)
            )
            corner_px = origin_px + np.array([x, y]) - _ISOLATED_MARGIN_PX
            isolated = encoder.encode_view(image, mask)
            results[2].append(check_windows(isolated, map_descriptors, _ISOLATED_PX, corner_px))
    return [float(np.concatenate(result).mean()) for result in results]


def measure_cpu_ms(encoders: list[Encoder], view: RegisteredView) -> Array:
    """Return (encoders, 2) median CPU times: one view, and one map crop."""
    times_s = np.zeros((40, len(encoders), 3))
    for repetition, (index, encoder) in product(range(len(times_s)), enumerate(encoders)):
        times_s[repetition, index, 0] = time.process_time()
        encoder.encode_view(view.image, view.mask)
        times_s[repetition, index, 1] = time.process_time()
        encoder.encode_map(view.map_image)
        times_s[repetition, index, 2] = time.process_time()
    return np.asarray(1000 * np.median(np.diff(times_s), axis=0))


def main() -> None:
    directories = [*map(Path, sys.argv[1:]), SHIPPED_WEIGHTS]
    encoders = [Encoder(directory) for directory in directories]
    cases = collect_cases(encoders)
    print("case", *directories, sep=" | ")
    for name, views in cases.items():
        cells = (" / ".join(f"{s:.0%}" for s in score_views(e, views)) for e in encoders)
        print(f"{name} ({len(views)} views)", *cells, sep=" | ", flush=True)
    times_ms = measure_cpu_ms(encoders, cases["campus"][0])
    print(f"CPU ms, {VIEW_PX} px view / {MAP_PX} px map", end=" | ")
    print(*(f"{view_ms:.1f} / {map_ms:.1f}" for view_ms, map_ms in times_ms), sep=" | ")


if __name__ == "__main__":
    main()
