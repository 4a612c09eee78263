"""Calibrations as OpenCV, ROS and Kalibr save them, converted to the keys of `camera.yaml`."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.yaml_files import parse_yaml_documents
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.distortion import get_distortion

# Keys are compared in lower case without underscores; the first of each is named in errors.
_WIDTH_KEYS = ("image_width", "width")
_HEIGHT_KEYS = ("image_height", "height")
_SIZE_KEYS = ("resolution", "image_size", "dim")
_MATRIX_KEYS = ("camera_matrix", "k", "mtx")
_DISTORTION_KEYS = (
    "distortion_coefficients",
    *("distortion_coeffs", "dist_coeffs", "dist_coeff", "dist", "d"),
)
_FISHEYE_NAMES = {"equidistant", "equi", "fisheye", "kannalabrandt"}
_PINHOLE_NAMES = {"plumbbob", "rationalpolynomial", "radtan", "radialtangential", "none", "pinhole"}
_MAX_TANGENTIAL = 0.005
_MAX_CONVERSION_ERROR_PX = 1.0


def _normalise_key(key: object) -> str:
    return re.sub(r"[_-]", "", str(key).lower())


def _normalise_keys(content: dict[Any, Any]) -> dict[str, Any]:
    return {_normalise_key(key): value for key, value in content.items()}


def _parse_document(path: Path, text: str) -> dict[str, Any]:
    if not text.lstrip().startswith("<"):
        # OpenCV's directive is not valid YAML. A saved `ros2 topic echo` repeats one message.
        return _normalise_keys(parse_yaml_documents(path, re.sub(r"^%YAML.*", "", text))[0])
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise PilotageError(f"{path} is not valid XML: {error}") from None
    values = {node.tag: node.findtext("data", node.text or "").split() for node in root}
    return _normalise_keys({key: v[0] if len(v) == 1 else v for key, v in values.items()})


def _get_numbers(path: Path, content: dict[str, Any], keys: tuple[str, ...]) -> Array:
    value = next((content[key] for key in map(_normalise_key, keys) if key in content), None)
    if value is None:
        raise PilotageError(f"{path} lacks {keys[0]}: add it")
    return np.array(value["data"] if isinstance(value, dict) else value, float).ravel()


def parse_foreign_calibration(path: Path, text: str) -> dict[str, Any] | None:
    """The keys of `camera.yaml`, or None if `text` is in none of these formats."""
    content = _parse_document(path, text)
    camera_names = [key for key in content if re.fullmatch(r"cam\d+", key)]
    if len(camera_names) > 1:
        raise PilotageError(
            f"{path} holds the cameras {', '.join(camera_names)}: keep only the one in use"
        )
    try:
        if camera_names:
            content = _normalise_keys(content[camera_names[0]])
        elif not {"intrinsics", *map(_normalise_key, _MATRIX_KEYS)} & content.keys():
            return None
        return _convert_calibration(path, content)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise PilotageError(f"{path} is not a whole OpenCV, ROS or Kalibr calibration") from None


def _convert_calibration(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    if set(map(_normalise_key, _SIZE_KEYS)) & content.keys():
        width, height = _get_numbers(path, content, _SIZE_KEYS).tolist()
    else:
        width, height = (_get_numbers(path, content, k).item() for k in (_WIDTH_KEYS, _HEIGHT_KEYS))
    projection_parameters: list[float] = []
    if "intrinsics" in content:
        intrinsics = _get_numbers(path, content, ("intrinsics",)).tolist()
        *projection_parameters, fx, fy, cx, cy = intrinsics
    else:
        matrix = _get_numbers(path, content, _MATRIX_KEYS).reshape(3, 3)
        if not matrix.any():
            raise PilotageError(f"{path} is from an uncalibrated camera: its matrix is all zeros")
        # MATLAB stores the transpose.
        (fx, _, cx), (_, fy, cy), _ = (matrix.T if matrix[2, :2].any() else matrix).tolist()
    name = _normalise_key(content.get("distortionmodel") or content.get("model") or "")
    if float(content.get("fisheyemodel", 0)):
        name = "fisheye"
    distortion = [] if name == "none" else _get_numbers(path, content, _DISTORTION_KEYS).tolist()
    fields = {"width": width, "height": height, "fx": fx, "fy": fy, "cx": cx, "cy": cy}
    projection = _normalise_key(content.get("cameramodel", "pinhole"))
    if projection_parameters or name == "fov":
        return fields | _fit_fisheye(path, fields, projection, projection_parameters, distortion)
    if name in _FISHEYE_NAMES or projection in _FISHEYE_NAMES:
        return fields | {"model": "fisheye", "distortion": distortion}
    if name and name not in _PINHOLE_NAMES:
        raise _make_model_error(path, f"the distortion model {name!r}")
    if any(distortion[8:]):
        raise _make_model_error(path, "thin-prism or tilted-sensor coefficients")
    # OpenCV's fisheye calibration has four coefficients, and saves nothing that marks it as one.
    if not name and len(distortion) == 4:  # noqa: SIM102
        if fx < width / 2 or max(map(abs, distortion[2:])) > _MAX_TANGENTIAL:
            raise PilotageError(
                f"{path} has four distortion coefficients and no distortion_model: "
                "add `distortion_model: equidistant` for a fisheye, or else `plumb_bob`"
            )
    return fields | {"distortion": distortion[:8] or [0.0] * 5}


def _make_model_error(path: Path, description: str) -> PilotageError:
    return PilotageError(
        f"{path} uses {description}, which cannot be converted: calibrate with a pinhole, "
        "rational or equidistant model, or with `pilotage calibrate lens`"
    )


def _project_kalibr(
    projection: str, parameters: list[float], distortion: list[float], rays: Array
) -> tuple[Array, Array]:
    """Unit rays (n, 3) on the normalised image plane of one of Kalibr's wide-angle models."""
    x, y, z = rays.T
    off_axis = np.hypot(x, y)
    if projection == "omni":
        (xi,) = parameters
        x, y = x / (z + xi), y / (z + xi)
        if distortion:
            return get_distortion("pinhole", (*distortion, 0.0)).apply(x, y, np.inf)
        return x, y
    if projection == "ds":
        xi, alpha = parameters
        depth = alpha * np.hypot(off_axis, xi + z) + (1 - alpha) * (xi + z)
    elif projection == "eucm":
        alpha, beta = parameters
        depth = alpha * np.sqrt(beta * off_axis**2 + z**2) + (1 - alpha) * z
    else:
        (fov,) = distortion
        depth = off_axis * fov / np.arctan2(2 * off_axis * np.tan(fov / 2), z)
    return x / depth, y / depth


def _fit_fisheye(
    path: Path,
    fields: dict[str, Any],
    projection: str,
    parameters: list[float],
    distortion: list[float],
) -> dict[str, Any]:
    """The fisheye that reproduces an omni, double-sphere, extended unified or FOV model."""
    grid = np.meshgrid(np.radians(np.arange(1.0, 100)), np.radians(np.arange(0.0, 360, 10)))
    angles, azimuths = (values.ravel() for values in grid)
    sines = np.sin(angles)
    rays = np.column_stack([sines * np.cos(azimuths), sines * np.sin(azimuths), np.cos(angles)])
    with np.errstate(all="ignore"):
        points = np.column_stack(_project_kalibr(projection, parameters, distortion, rays))
    radii = np.hypot(*points.T)
    is_increasing = np.diff(radii.reshape(grid[0].shape), prepend=0) > 0
    focal, centre = np.array([fields["fx"], fields["fy"]]), [fields["cx"], fields["cy"]]
    pixels = points * focal + centre
    is_visible = Camera(**fields).contains(pixels) & is_increasing.cumprod(axis=1).ravel().astype(
        bool
    )
    powers = angles[is_visible, None] ** np.arange(1, 10, 2)
    scale, *coefficients = np.linalg.lstsq(powers, radii[is_visible], rcond=None)[0].tolist()
    if not scale > 0:
        raise ValueError("no ray falls within the frame")
    fx, fy = (focal * scale).tolist()
    lens = {"fx": fx, "fy": fy, "distortion": tuple(c / scale for c in coefficients)}
    camera = Camera(**(fields | lens), model="fisheye")
    error_px = np.sqrt(np.mean((camera.project(rays) - pixels)[is_visible] ** 2))
    if not error_px <= _MAX_CONVERSION_ERROR_PX:
        raise _make_model_error(path, f"a {projection} model {error_px:.1f} px from any fisheye")
    return lens | {"model": "fisheye"}
