import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.ground.flights.logs.flight_log import make_attitude_track
from pilotage.ground.flights.track import Track, smooth_positions
from pilotage.onboard.geometry.pose import Attitude

degrees = st.floats(-180, 180)


def test_no_value_is_invented_in_a_gap_or_beyond_the_ends():
    track = Track.from_samples(np.array([0.0, 1, 10, 11]), np.array([0, 10, 20, 30]))
    values = track.interpolate(np.array([-1, -0.2, 0.5, 1.2, 5, 10, 11.2, 12]))[:, 0]
    assert values == pytest.approx([np.nan, 0, 5, 10, np.nan, 20, 30, np.nan], nan_ok=True)


def test_degrees_interpolate_across_the_antimeridian():
    track = Track.from_samples(np.array([0.0, 1]), np.array([179, -179]))
    assert track.interpolate(np.array([0.25, 0.75]), True)[:, 0] == pytest.approx([179.5, -179.5])


@given(st.integers(0, 19), st.sampled_from([-1e9, 50, 1e12]))
def test_one_corrupt_timestamp_loses_one_sample(index, timestamp):
    times_s = np.arange(20) / 10
    times_s[index] = timestamp
    assert Track.from_samples(times_s, np.arange(20)).values[:, 0].tolist() == [
        value for value in range(20) if value != index
    ]


@given(degrees, st.floats(-90, 90), degrees)
def test_attitude_track_follows_a_steady_turn(roll_deg, pitch_deg, yaw_deg):
    angles = [(roll_deg, pitch_deg, (yaw_deg + 40 * second) % 360) for second in range(12)]
    track = make_attitude_track(np.arange(12.0), np.array(angles))
    for time_s in (0, 3.25, 8.5):
        expected = Attitude(roll_deg, pitch_deg, yaw_deg + 40 * time_s).optical_to_world
        assert track.interpolate_matrices(np.array([time_s]))[0] == pytest.approx(
            expected, abs=2e-3
        )


def test_smoothing_removes_rounding_without_lag():
    times_s = np.arange(60.0)
    positions = np.column_stack([50 + 7e-5 * times_s, -3 + 3e-5 * times_s])
    assert smooth_positions(times_s, positions, 1.5) == pytest.approx(positions, abs=1e-7)
    errors = smooth_positions(times_s, positions.round(4), 1.5) - positions
    assert errors.std() < 0.4 * (positions.round(4) - positions).std()
