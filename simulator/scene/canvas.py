"""Drawing in metres on a top-down image."""

from collections.abc import Sequence

import cv2
import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.pose import make_yaw_rotation
from pilotage.onboard.geometry.raster import Raster

Colour = Sequence[float] | Array

_SHIFT = 4  # OpenCV draws between pixels in fixed point


def make_rectangle(centre: Array, size: Sequence[float] | Array, angle_deg: float) -> Array:
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * np.asarray(size) / 2
    return np.asarray(corners @ make_yaw_rotation(angle_deg).T + centre)


def _to_scalar(colour: Colour) -> list[float]:
    return [float(channel) for channel in colour]


class Canvas(Raster):
    def _to_fixed_point(self, points: Array) -> Array:
        return np.asarray(self.grid.to_cells(points) * (1 << _SHIFT), np.int32)

    def draw_polygon(self, points: Array, colour: Colour) -> None:
        cv2.fillPoly(
            self.values, [self._to_fixed_point(points)], _to_scalar(colour), cv2.LINE_AA, _SHIFT
        )

    def draw_line(
        self, points: Array, width_m: float, colour: Colour, closed: bool = False
    ) -> None:
        width = max(round(width_m / self.grid.step_m), 1)
        path = [self._to_fixed_point(points)]
        cv2.polylines(self.values, path, closed, _to_scalar(colour), width, cv2.LINE_AA, _SHIFT)

    def draw_discs(self, centres: Array, radii_m: Array, colours: Array) -> None:
        """Draw in order; the arrays are (n, 2), (n,) and (n, channels)."""
        radii = (radii_m / self.grid.step_m * (1 << _SHIFT)).astype(int).tolist()
        discs = zip(self._to_fixed_point(centres).tolist(), radii, colours.tolist(), strict=True)
        for centre, radius, colour in discs:
            cv2.circle(self.values, centre, radius, colour, -1, cv2.LINE_8, _SHIFT)

    def add_noise(self, rng: np.random.Generator, feature_m: float, strength: float) -> None:
        """Multiply by noise of deviation `strength` and correlation length `feature_m`."""
        rows, columns = self.values.shape[:2]
        shape = [max(int(n * self.grid.step_m / feature_m), 2) for n in (rows, columns)]
        noise = 128 + 128 * strength * rng.standard_normal(shape, dtype=np.float32)
        gain = cv2.resize(np.clip(noise, 0, 255).astype(np.uint8), (columns, rows))
        cv2.multiply(self.values, cv2.merge([gain] * 3), self.values, scale=1 / 128)
