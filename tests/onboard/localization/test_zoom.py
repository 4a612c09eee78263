import numpy as np
import pytest

from benchmarks.fault_injection import Fault
from pilotage import Observation
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.localization.position_filter import PositionFilter
from pilotage.onboard.localization.view_parameters import MatchQuery
from pilotage.onboard.localization.zoom import ZoomMonitor


@pytest.fixture(scope="module")
def observations(aircraft):
    return [
        Observation("", aircraft.capture_frame(t), aircraft.sample_telemetry(t))
        for t in np.arange(10, 16, 0.5).tolist()
    ]


def follow_zoom(observations, site, camera, zoom, corrections):
    """The estimated log zoom after the flight; `corrections` are added to it by frame index."""
    monitor, estimate = ZoomMonitor(), PositionFilter.from_calibration(np.zeros(4))
    for index, o in enumerate(Fault(zoom=zoom).apply_to_observations(observations, site, 11)):
        sample = o.sensors
        estimate = estimate.apply_zoom(corrections.get(index, 0), 0)
        query = MatchQuery(ImagePyramid(o.frame, camera), sample.attitude, sample.height_m)
        if found := monitor.detect_zoom(sample.time_s, query, estimate, sample.height_m):
            estimate = estimate.apply_zoom(found.log_scale, found.sd)
    return estimate.log_zoom


@pytest.mark.parametrize("zoom", [1, 1.4, 2])
def test_a_gradual_zoom_is_measured_in_forward_flight(observations, site, aircraft, zoom):
    log_zoom = follow_zoom(observations, site, aircraft.plan.camera, zoom, {})
    assert log_zoom == pytest.approx(np.log(zoom), abs=0.04)


def test_a_correction_of_the_estimate_is_not_undone(observations, site, aircraft):
    assert follow_zoom(observations, site, aircraft.plan.camera, 1, {4: 0.1}) == pytest.approx(0.1)


@pytest.mark.parametrize(("zoom", "is_suspected"), [(1, False), (1.6, True)])
def test_a_slow_zoom_is_suspected(observations, site, aircraft, zoom, is_suspected):
    monitor, camera = ZoomMonitor(), aircraft.plan.camera
    estimate = PositionFilter.from_calibration(np.zeros(4))
    for o in Fault(zoom=zoom, zoom_s=30).apply_to_observations(observations, site, 11):
        query = MatchQuery(ImagePyramid(o.frame, camera), o.sensors.attitude, o.sensors.height_m)
        monitor.detect_zoom(o.sensors.time_s, query, estimate, o.sensors.height_m)
    assert (monitor.compute_drift_sd(o.sensors.time_s, 1) > 0) == is_suspected
    assert monitor.compute_drift_sd(o.sensors.time_s + 30, 1) == 0


def test_a_reported_zoom_is_not_counted_twice(observations, site, aircraft):
    steps = np.diff(np.log(np.linspace(1, 1.5, 7)))
    log_zoom = follow_zoom(observations, site, aircraft.plan.camera, 1.5, dict(enumerate(steps, 3)))
    assert log_zoom == pytest.approx(np.log(1.5), abs=0.02)
