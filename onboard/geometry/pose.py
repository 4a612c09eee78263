"""Where a camera is and which way it looks."""

from dataclasses import dataclass
from functools import cached_property
from math import atan2, cos, degrees, hypot, radians, sin
from typing import TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from pilotage.onboard.arrays import Array

_NED_TO_WORLD = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])
_OPTICAL_TO_BODY = np.array([[0.0, 0, 1], [1, 0, 0], [0, 1, 0]])

Angle = TypeVar("Angle", float, Array)


def wrap_deg(angle: Angle) -> Angle:
    """The same direction, between -180 and 180."""
    wrapped: Angle = (angle + 180) % 360 - 180
    return wrapped


def make_yaw_rotation(angle_deg: float) -> Array:
    """The 2x2 matrix that turns east-north vectors clockwise, as a growing yaw does."""
    c, s = cos(radians(angle_deg)), sin(radians(angle_deg))
    return np.array([[c, s], [-s, c]])


@dataclass(frozen=True)
class Attitude:
    roll_deg: float
    pitch_deg: float
    yaw_deg: float

    @cached_property
    def body_to_ned(self) -> Array:
        angles = [radians(a) for a in (self.roll_deg, self.pitch_deg, self.yaw_deg)]
        (cr, cp, cy), (sr, sp, sy) = map(cos, angles), map(sin, angles)
        return np.array(
            [
                [cp * cy, sr * sp * cy - cr * sy, cr * sp * cy + sr * sy],
                [cp * sy, sr * sp * sy + cr * cy, cr * sp * sy - sr * cy],
                [-sp, sr * cp, cr * cp],
            ]
        )

    @cached_property
    def optical_to_world(self) -> Array:
        return np.asarray(_NED_TO_WORLD @ self.body_to_ned @ _OPTICAL_TO_BODY)

    @classmethod
    def from_optical_matrix(cls, optical_to_world: Array) -> "Attitude":
        m = _NED_TO_WORLD @ optical_to_world @ _OPTICAL_TO_BODY.T
        level = hypot(m[0, 0], m[1, 0])
        pitch = degrees(atan2(-m[2, 0], level))
        if level < 1e-7:  # straight down or up: roll and yaw are one turn
            return cls(0.0, pitch, degrees(atan2(-m[0, 1], m[1, 1])))
        return cls(degrees(atan2(m[2, 1], m[2, 2])), pitch, degrees(atan2(m[1, 0], m[0, 0])))

    @classmethod
    def from_quaternion(cls, wxyz: Array) -> "Attitude":
        body_to_ned = Rotation.from_quat(np.roll(wxyz, -1)).as_matrix()
        return cls.from_optical_matrix(_NED_TO_WORLD @ body_to_ned @ _OPTICAL_TO_BODY)

    def compose(self, mount: "Attitude") -> "Attitude":
        """The attitude of a camera fixed at `mount` to a body with this attitude."""
        combined = self.body_to_ned @ mount.body_to_ned
        return Attitude.from_optical_matrix(_NED_TO_WORLD @ combined @ _OPTICAL_TO_BODY)

    def add_yaw(self, yaw_deg: float) -> "Attitude":
        return Attitude(self.roll_deg, self.pitch_deg, self.yaw_deg + yaw_deg)

    @property
    def heading_deg(self) -> float:
        """Where the top of the image points; unlike yaw, it is steady near straight down."""
        east, north, _ = self.optical_to_world[:, 0]
        return degrees(atan2(-north, east))


@dataclass(frozen=True)
class Pose:
    position: Array  # east, north, up
    attitude: Attitude

    def to_optical(self, points: Array) -> Array:
        """World points (..., 3) in optical axes."""
        optical: Array = (points - self.position) @ self.attitude.optical_to_world
        return optical
