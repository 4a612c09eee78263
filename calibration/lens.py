"""Focal length, centre and distortion from views of a board, with a check of their quality."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from pilotage.calibration.board import BoardDetector, BoardView
from pilotage.calibration.lens_solver import LensSolution, LensSolver, ModelName
from pilotage.ground.flights.video import VideoReader
from pilotage.ground.importers.images import IMAGE_SUFFIXES, list_images
from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import read_image
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.utils.progress import Progress

MIN_VIEW_COUNT, MAX_VIEW_COUNT, MAX_IMAGE_COUNT = 8, 60, 150
_ZONE_NAMES = np.array(
    [
        ["top left", "top", "top right"],
        ["left", "middle", "right"],
        ["bottom left", "bottom", "bottom right"],
    ]
)
_MIN_ZONE_CORNER_COUNT = 15
_MIN_TILT_DEG = 20.0
_MAX_ERROR_PX = 1.0  # at 1920 px across
_MAX_FOCAL_SD = 0.002
_OUTLIER_ERROR_RATIO = 3.0
_MODEL_ERROR_RATIO = 1.05


@dataclass(frozen=True)
class LensFit:
    model_name: ModelName
    camera: Camera
    view_count: int
    error_px: float
    focal_sd: float  # as a fraction
    advice: list[str]  # empty if the calibration is good

    def __str__(self) -> str:
        return (
            f"{self.view_count} views; {self.model_name}, {self.camera.hfov_deg:.1f} degrees; "
            f"focal length {self.camera.fx:.1f} px +- {self.focal_sd:.2%}; "
            f"reprojection error {self.error_px:.2f} px"
        )


def _select_evenly(count: int, max_count: int) -> list[int]:
    return list(np.linspace(0, count - 1, min(count, max_count)).round().astype(int).tolist())


def _read_images(sources: Sequence[Path], progress: Progress) -> Iterator[tuple[Path, Image]]:
    paths = [path for s in sources for path in (list_images(s) if s.is_dir() else [s])]
    image_paths = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    if image_paths:
        for index in progress(_select_evenly(len(image_paths), MAX_IMAGE_COUNT), "Images"):
            yield image_paths[index], read_image(image_paths[index])
    for path in (path for path in paths if path.suffix.lower() not in IMAGE_SUFFIXES):
        video = VideoReader(path)
        for index in progress(_select_evenly(len(video.times_s), MAX_IMAGE_COUNT), path.name):
            if (frame := video.read_frame(index)) is not None:
                yield path, frame


def calibrate_lens(
    sources: Sequence[Path],
    detector: BoardDetector,
    model_name: ModelName | None,
    progress: Progress,
) -> LensFit:
    size = None
    views: list[BoardView] = []
    for path, image in _read_images(sources, progress):
        size = size or (image.shape[1], len(image))
        if (image.shape[1], len(image)) != size:
            raise PilotageError(f"{path} is not {size[0]}x{size[1]} like the images before it")
        views += filter(None, [detector.detect_corners(image)])
    if size is None or len(views) < MIN_VIEW_COUNT:
        raise PilotageError(
            f"the board shows in {len(views)} images, and {MIN_VIEW_COUNT} are needed; "
            "for a plain checkerboard, give its inner corners with --checkerboard"
        )
    return fit_lens(
        [views[i] for i in _select_evenly(len(views), MAX_VIEW_COUNT)], size, model_name
    )


def _is_monotonic_to_corners(camera: Camera) -> bool:
    corner_radius = np.hypot(camera.width / camera.fx, camera.height / camera.fy) / 2
    return bool(camera.lens_distortion.profile[1][-1] >= corner_radius)


def _select_model(solutions: dict[ModelName, LensSolution]) -> ModelName:
    """The simplest that fits about as well as the best, and does not fold back within the frame."""
    max_error_px = _MODEL_ERROR_RATIO * min(s.error_px for s in solutions.values())
    names = [name for name, s in solutions.items() if s.error_px <= max_error_px]
    return max(names, key=lambda name: _is_monotonic_to_corners(solutions[name].camera))


def fit_lens(
    views: list[BoardView], size: tuple[int, int], model_name: ModelName | None = None
) -> LensFit:
    try:
        # Views that are blurred, or of a bent board, are dropped.
        errors_px = LensSolver(views, size).solve_fisheye().view_errors_px
        is_outlier = errors_px > _OUTLIER_ERROR_RATIO * np.median(errors_px)
        views = [views[index] for index in np.flatnonzero(~is_outlier)]
        solver = LensSolver(views, size)
        fisheye = solver.solve_fisheye()
        names = [model_name] if model_name else get_args(ModelName)
        solutions = {name: solver.solve_model(name, fisheye) for name in names}
    except (cv2.error, ValueError):
        raise PilotageError("the views are too alike: tilt and move the board") from None
    solution = solutions[selected_name := _select_model(solutions)]
    advice = _check_coverage(np.vstack([view.pixels for view in views]), size)
    normals = Rotation.from_rotvec(solution.poses[:, :3]).apply([0, 0, 1])
    is_tilted = np.abs(normals @ normals.T).min() < np.cos(np.radians(_MIN_TILT_DEG))
    if not (is_tilted and solution.focal_sd < _MAX_FOCAL_SD):
        advice.append("add views with the board close and tilted 30 to 45 degrees each way")
    if solution.error_px > _MAX_ERROR_PX * max(size[0] / 1920, 1):
        advice.append("the fit is poor: keep the board flat and still, and focus and zoom fixed")
        advice += ["leave out --model"] if model_name else []
    return LensFit(
        selected_name, solution.camera, len(views), solution.error_px, solution.focal_sd, advice
    )


def _check_coverage(pixels: Array, size: tuple[int, int]) -> list[str]:
    # The outer zones are narrow, since that is where distortion shows.
    edges = [np.array([0, 0.25, 0.75, 1]) * side for side in size[::-1]]
    counts = np.histogram2d(pixels[:, 1], pixels[:, 0], edges)[0]
    names = _ZONE_NAMES[counts < _MIN_ZONE_CORNER_COUNT]
    return [f"show the board in the image's {', '.join(names)}"] if len(names) else []
