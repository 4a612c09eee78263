import numpy as np
import pytest

from pilotage.onboard.aiding.feed import Measurement, MeasurementKind
from pilotage.onboard.aiding.pad_navigator import PadNavigator
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.observation import TelemetrySample


@pytest.mark.parametrize(
    ("kind", "east_m", "height_m", "is_anchored", "expected"),
    [
        (MeasurementKind.MAP, 5, 80, False, False),
        (MeasurementKind.MAP, 5, 80, True, True),
        (MeasurementKind.MAP, 5, 40, False, True),
        (MeasurementKind.ODOMETRY, 5, 80, False, True),
        (MeasurementKind.ODOMETRY, 200, 40, False, False),
    ],
)
def test_keyframes_are_matched_only_near_the_pad_where_the_map_is_insufficient(
    kind, east_m, height_m, is_anchored, expected
):
    navigator = PadNavigator(np.zeros(2), is_anchored)
    fix = Measurement(0, np.array([east_m, 0]), np.zeros(2), 3, kind)
    navigator.make_measurement(
        fix, None, TelemetrySample(0, height_m, Attitude(0, -90, 0), None), fix
    )
    assert navigator.is_offset_needed == expected
