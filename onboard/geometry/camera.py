"""Camera intrinsics: pixels to rays and back."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import hypot, radians, tan

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.distortion import Distortion, LensModel, get_distortion

_MIN_DEPTH = 1e-3
_CORNER_MARGIN = 1.03  # covers tangential distortion


@dataclass(frozen=True)
class Camera:
    """OpenCV's pinhole, rational or fisheye (Kannala-Brandt) camera.

    `distortion` is k1, k2, p1, p2, k3 for a pinhole, followed by k4, k5, k6 if it is rational,
    and k1 to k4 for a fisheye.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = (0.0,) * 5
    model: LensModel = "pinhole"

    @classmethod
    def from_hfov(
        cls, width: int, height: int, hfov_deg: float, model: LensModel = "pinhole"
    ) -> "Camera":
        """An ideal lens: rectilinear for a pinhole, equidistant for a fisheye."""
        half_angle = radians(hfov_deg) / 2
        focal = width / 2 / (tan(half_angle) if model == "pinhole" else half_angle)
        distortion = (0.0,) * (5 if model == "pinhole" else 4)
        centre = (width - 1) / 2, (height - 1) / 2
        return cls(width, height, focal, focal, *centre, distortion, model)

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1.0]])

    @property
    def is_rectilinear(self) -> bool:
        """Whether `matrix` alone describes the projection."""
        return self.model == "pinhole" and not any(self.distortion)

    @cached_property
    def hfov_deg(self) -> float:
        """The angle between the left and right edges of the frame, distortion included."""
        rays = self.unproject(np.array([[-0.5, self.cy], [self.width - 0.5, self.cy]]))
        left, right = np.degrees(np.arctan2(rays[:, 0], rays[:, 2])).tolist()
        return float(right - left)

    def scale_to_size(self, width: int, height: int) -> "Camera":
        x, y = width / self.width, height / self.height
        return replace(
            self,
            width=width,
            height=height,
            fx=self.fx * x,
            fy=self.fy * y,
            cx=(self.cx + 0.5) * x - 0.5,
            cy=(self.cy + 0.5) * y - 0.5,
        )

    def rotate_quarter_turns(self, quarter_turns: int) -> "Camera":
        """The camera of `np.rot90(frame, quarter_turns)`, which is anticlockwise."""
        if not quarter_turns % 4:
            return self
        distortion = self.distortion
        if self.model == "pinhole":
            k1, k2, p1, p2, *remainder = distortion
            distortion = (k1, k2, -p2, p1, *remainder)
        centre = self.cy, self.width - 1 - self.cx
        camera = Camera(self.height, self.width, self.fy, self.fx, *centre, distortion, self.model)
        return camera.rotate_quarter_turns(quarter_turns - 1)

    @cached_property
    def lens_distortion(self) -> Distortion:
        return get_distortion(self.model, tuple(self.distortion))

    @cached_property
    def _max_undistorted_radius(self) -> float:
        """That of the frame's farthest corner, or of the point where the polynomial folds back."""
        corner_radius = hypot(
            max(self.cx, self.width - self.cx) / self.fx,
            max(self.cy, self.height - self.cy) / self.fy,
        )
        return self.lens_distortion.find_undistorted_radius(_CORNER_MARGIN * corner_radius)

    def unproject(self, pixels: Array) -> Array:
        """Pixels (n, 2) as optical directions (n, 3) with z = 1.

        In the corners of a fisheye that sees more than 90 degrees off its axis, z = -1.
        """
        points = np.asarray(pixels, np.float64).reshape(-1, 2)
        x, y = (points[:, 0] - self.cx) / self.fx, (points[:, 1] - self.cy) / self.fy
        if any(self.distortion):
            x, y = self.lens_distortion.invert(x, y, self._max_undistorted_radius)
        if self.model == "pinhole":
            return np.column_stack([x, y, np.ones(len(x))])
        angle = np.hypot(x, y)
        cosine = np.cos(angle)
        scale = np.sinc(angle / np.pi) / np.maximum(np.abs(cosine), 1e-6)
        return np.column_stack([x * scale, y * scale, np.copysign(1, cosine)])

    @cached_property
    def grid_rays(self) -> Array:
        """Rays through a 9x9 grid that spans the frame, edges included."""
        columns, rows = np.linspace(0, self.width - 1, 9), np.linspace(0, self.height - 1, 9)
        return self.unproject(np.dstack(np.meshgrid(columns, rows)))

    def project(self, optical: Array) -> Array:
        """Optical points (..., 3) as pixels (..., 2); those out of view land outside the frame."""
        x, y, z = optical[..., 0], optical[..., 1], optical[..., 2]
        if self.model == "pinhole":
            scale = 1 / np.maximum(z, _MIN_DEPTH)
            is_behind = z <= _MIN_DEPTH
        else:
            off_axis = np.maximum(np.hypot(x, y), 1e-9)
            scale = np.arctan2(off_axis, z) / off_axis
            is_behind = z <= -1000 * off_axis  # on the axis, the azimuth is undefined
        x, y = x * scale, y * scale
        if any(self.distortion):
            x, y = self.lens_distortion.apply(x, y, self._max_undistorted_radius)
        pixels = np.stack([x * self.fx + self.cx, y * self.fy + self.cy], axis=-1)
        if is_behind.any():
            pixels[is_behind & self.contains(pixels)] = -1e6
        return pixels

    def contains(self, pixels: Array) -> Array:
        x, y = pixels[..., 0], pixels[..., 1]
        return (x >= -0.5) & (x <= self.width - 0.5) & (y >= -0.5) & (y <= self.height - 0.5)
