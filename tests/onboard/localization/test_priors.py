import numpy as np
import pytest

from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.localization.priors import compute_displacement_penalty


@pytest.mark.parametrize(
    ("track_sd_m", "shift_m", "scene_size_m", "expected"),
    [(2, 4, 35, 0), (2, 15, 35, 8), (10, 21, 35, 3.7), (10, 20, 200, 0), (2, 500, 200, 8)],
    ids=["usual", "along a road", "coasting low", "coasting high", "limit"],
)
def test_a_match_pays_for_moving_the_track(track_sd_m, shift_m, scene_size_m, expected):
    track = Gaussian(np.array([100.0, 50]), track_sd_m**2 * np.eye(2))
    position = track.mean + shift_m * np.array([0.6, -0.8])
    penalty = compute_displacement_penalty(track, position, scene_size_m)
    assert penalty == pytest.approx(expected, abs=0.1)
