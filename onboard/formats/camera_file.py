"""`camera.yaml`: a frame size with a field of view or a full calibration."""

import math
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BeforeValidator, Field, PositiveFloat, ValidationError, model_validator

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.foreign_cameras import parse_foreign_calibration
from pilotage.onboard.formats.tables import read_text
from pilotage.onboard.formats.yaml_files import MAX_YAML_MB, StrictModel, read_yaml
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.distortion import LensModel

MAX_SIDE_PX = 10_000
MAX_PINHOLE_HFOV_DEG = 150
_HFOV_TOLERANCE = 0.15


class _CameraFile(StrictModel):
    format: Literal[1] = 1
    model: Annotated[LensModel, BeforeValidator(lambda name: str(name).lower())] = "pinhole"
    width: Annotated[int, Field(ge=64, le=MAX_SIDE_PX)]
    height: Annotated[int, Field(ge=64, le=MAX_SIDE_PX)]
    hfov_deg: Annotated[float, Field(ge=5, le=180)] | None = None
    fx: PositiveFloat | None = None
    fy: PositiveFloat | None = None
    cx: float | None = None
    cy: float | None = None
    distortion: list[float] = [0.0] * 4

    @model_validator(mode="after")
    def _validate_lens(self) -> "_CameraFile":
        if self.model == "fisheye" and len(self.distortion) != 4:
            raise ValueError("a fisheye's distortion is [k1, k2, k3, k4]")
        if len(self.distortion) not in (4, 5, 8):
            raise ValueError("distortion is [k1, k2, p1, p2, k3], then k4, k5, k6 if rational")
        if self.model == "pinhole" and (self.hfov_deg or 0) > MAX_PINHOLE_HFOV_DEG and not self.fx:
            raise ValueError(f"hfov_deg above {MAX_PINHOLE_HFOV_DEG} needs `model: fisheye`")
        camera = self.to_camera()
        if min(camera.fx, camera.fy) < min(self.width, self.height) / 10:
            raise ValueError("fx and fy must be in pixels, not millimetres")
        if not (0 <= camera.cx <= self.width and 0 <= camera.cy <= self.height):
            raise ValueError("cx and cy lie outside the frame: is this for another frame size?")
        if self.hfov_deg and self.fx:
            pinhole_deg = math.degrees(2 * math.atan(self.width / 2 / camera.fx))
            ratios = (self.hfov_deg / implied for implied in (camera.hfov_deg, pinhole_deg))
            if all(abs(ratio - 1) > _HFOV_TOLERANCE for ratio in ratios):
                raise ValueError(
                    f"fx gives a field of view of {camera.hfov_deg:.0f}, which hfov_deg contradicts"
                )
        valid_radius = camera.lens_distortion.profile[1][-1]
        if len(camera.distortion) != 5 and valid_radius < self.height / 2 / camera.fy:
            raise ValueError(
                f"the distortion folds back {valid_radius * camera.fy:.0f} px from the centre: "
                "calibrate again, with the board at the edges of the frame too"
            )
        return self

    def to_camera(self) -> Camera:
        fx, fy, cx, cy = self.fx, self.fy, self.cx, self.cy
        if self.hfov_deg is not None and (fx, fy, cx, cy) == (None,) * 4:
            ideal = Camera.from_hfov(self.width, self.height, self.hfov_deg, self.model)
            fx, fy, cx, cy = ideal.fx, ideal.fy, ideal.cx, ideal.cy
        if fx is None or fy is None or cx is None or cy is None:
            raise ValueError("give hfov_deg, or all of fx, fy, cx and cy")
        distortion = tuple(self.distortion)
        if self.model == "pinhole" and not any(distortion[5:]):
            distortion = (*distortion, 0.0)[:5]
        return Camera(self.width, self.height, fx, fy, cx, cy, distortion, self.model)


def read_camera(path: Path | str) -> Camera:
    """Read a `camera.yaml`, or a calibration file of OpenCV, ROS or Kalibr."""
    path = Path(path)
    fields = parse_foreign_calibration(path, read_text(path, MAX_YAML_MB))
    if fields is None:
        return read_yaml(path, _CameraFile).to_camera()
    try:
        return _CameraFile(**fields).to_camera()
    except ValidationError as error:
        detail = error.errors()[0]
        words = [*map(str, detail["loc"]), detail["msg"].removeprefix("Value error, ")]
        raise PilotageError(f"{path}: {' '.join(words)}") from None


def write_camera(path: Path, camera: Camera) -> None:
    content = {
        "format": 1,
        **({} if camera.model == "pinhole" else {"model": camera.model}),
        "width": camera.width,
        "height": camera.height,
        **{name: float(getattr(camera, name)) for name in ("fx", "fy", "cx", "cy")},
        "distortion": list(map(float, camera.distortion)),
    }
    path.write_text(yaml.safe_dump(content, sort_keys=False))


def check_frame_size(name: str, size: tuple[int, int], camera: Camera) -> None:
    width, height = size
    if (width, height) != (camera.width, camera.height):
        raise PilotageError(
            f"{name} is {width}x{height}, but the calibration is for {camera.width}x{camera.height}"
        )
