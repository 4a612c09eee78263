"""Teach and repeat over a textured plane, with the errors of real sensors."""

import cv2
import numpy as np
import pytest

from pilotage.onboard.aiding.pad_tracker import PadTracker
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.observation import TelemetrySample

CAMERA = Camera.from_hfov(400, 225, 72)
SIZE_PX, STEP_M = 1200, 0.05


def make_ground(seed):
    rng = np.random.default_rng(seed)
    layers = [cv2.resize(rng.normal(size=(n, n)), (SIZE_PX, SIZE_PX)) for n in (30, 80, 200, 500)]
    return np.clip(128 + 25 * sum(layers), 0, 255).astype(np.uint8)


def render(ground, position, attitude):
    half_m = SIZE_PX * STEP_M / 2
    east_m, north_m, up_m = position
    texture_to_ray = [[STEP_M, 0, -half_m - east_m], [0, -STEP_M, half_m - north_m], [0, 0, -up_m]]
    homography = CAMERA.matrix @ attitude.optical_to_world.T @ texture_to_ray
    return cv2.warpPerspective(ground, homography, (CAMERA.width, CAMERA.height))


def observe(tracker, ground, position, attitude, time_s, height_error_m=0.0, yaw_error_deg=0.0):
    logged = Attitude(0, attitude.pitch_deg + 2, attitude.yaw_deg + yaw_error_deg)  # a mount error
    sensors = TelemetrySample(time_s, position[2] + height_error_m, logged, None)
    return tracker.update(render(ground, position, attitude), sensors, is_offset_needed=True)


def climb(ground, pitch_deg):
    tracker = PadTracker(CAMERA)
    for index, height_m in enumerate(2 * 1.31 ** np.arange(7)):
        position = 0.15 * index, 0, height_m  # it drifts east
        observe(tracker, ground, position, Attitude(0, pitch_deg, 30), index)
    return tracker


@pytest.fixture(scope="module")
def ground():
    return make_ground(0)


@pytest.mark.parametrize(("pitch_deg", "yaw_deg"), [(-45, 40), (-88, 200)])
def test_descent_is_located_despite_barometer_and_compass_drift(ground, pitch_deg, yaw_deg):
    tracker = climb(ground, pitch_deg)
    for position, tolerance_m in (((2, -1.5, 9), 0.8), ((-0.5, 0.4, 3), 0.3)):
        offset = observe(tracker, ground, position, Attitude(0, pitch_deg, yaw_deg), 300, 0.8, 6)
        assert offset == pytest.approx(position[:2], abs=tolerance_m)
    assert not tracker.is_recording


def test_other_ground_does_not_match(ground):
    tracker, other = climb(ground, -45), make_ground(1)
    for height_m in (3, 6, 9):
        assert observe(tracker, other, (0, 0, height_m), Attitude(0, -45, 30), 300) is None


def test_frozen_frame_does_not_match_itself(ground):
    tracker, attitude = PadTracker(CAMERA), Attitude(0, -60, 0)
    image = render(ground, (0, 0, 3), attitude)
    for index, height_m in enumerate((3, 3.2, 4, 5)):
        assert tracker.update(image, TelemetrySample(index, height_m, attitude, None), True) is None
