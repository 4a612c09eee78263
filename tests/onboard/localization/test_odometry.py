import cv2
import numpy as np
import pytest

from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.localization.odometry import measure_step
from pilotage.onboard.localization.view_parameters import MatchQuery

CAMERA, HEIGHT_M = Camera.from_hfov(320, 320, 90), 16.0  # 0.1 m a pixel
PERIOD_PX, EXPECTED_PX = 60, 20


def measure_roof_step(shift_px):
    """A faintly textured roof with one row of equal skylights, which hold its only corners."""
    noise = np.random.default_rng(0).normal(0, 1, (320, 480))
    roof = 120 + 40 * cv2.GaussianBlur(noise, (0, 0), 5)
    for left in range(0, 480, PERIOD_PX):
        roof[140:160, left : left + 20] = 250
    first, second = (
        MatchQuery(
            ImagePyramid(np.dstack([roof[:, left : left + 320].astype(np.uint8)] * 3), CAMERA),
            Attitude(0, -90, 0),
            HEIGHT_M,
        )
        for left in (0, shift_px)
    )
    expected = Gaussian(np.array([0.1 * EXPECTED_PX, 0]), 0.3 * np.eye(2))
    return measure_step(first, second, np.zeros(8), HEIGHT_M, expected)


def test_few_corners_give_a_step_that_the_whole_image_confirms():
    assert measure_roof_step(EXPECTED_PX).shift == pytest.approx([2, 0], abs=0.1)


def test_corners_that_converge_on_the_next_skylight_give_no_step():
    assert measure_roof_step(EXPECTED_PX + PERIOD_PX) is None
