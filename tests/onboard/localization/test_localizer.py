"""Position without GPS, from rendered frames, under the faults that the radius must survive."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import rasterio

from benchmarks.fault_injection import Fault
from pilotage import GpsState, NoFixReason, Observation, Runtime
from pilotage.ground.sites.build import SiteSources, build_site
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.localization.localizer import Localizer
from pilotage.onboard.localization.matching.matcher import DenseMatcher
from pilotage.onboard.utils.stopwatch import Stopwatch
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.scene.town import FRAME


def render(aircraft, times_s):
    return [
        Observation("", aircraft.capture_frame(t), aircraft.sample_telemetry(t))
        for t in map(float, times_s)
    ]


@pytest.fixture(scope="module")
def observations(aircraft):
    return render(aircraft, range(44))


def create_localizer(site, camera):
    return Localizer(site, camera, DenseMatcher(site, site.map, Runtime()), Stopwatch())


def change_samples(observations, **changes):
    return [replace(o, sensors=replace(o.sensors, **changes)) for o in observations]


def fly(site, aircraft, observations, fault=None, fault_s=0, gps_until_s=np.inf, localizer=None):
    """Each frame's outcome, the distance of its fix from the truth, and its radius."""
    fault = fault or Fault()
    site, camera = fault.apply_to_site(site), aircraft.plan.camera
    camera = fault.apply_to_camera(camera) if fault != Fault() else camera
    localizer = localizer or create_localizer(site, camera)
    outcomes, errors_m = [], []
    for observation in fault.apply_to_observations(observations, site, fault_s):
        sample = observation.sensors
        sample = sample if sample.time_s < gps_until_s else replace(sample, gps=None)
        outcomes.append(localizer.localize(ImagePyramid(observation.frame, camera), sample))
        fix, truth = outcomes[-1].fix, aircraft.route.get_state(sample.time_s).position[:2]
        errors_m.append(np.hypot(*FRAME.to_local((fix.lat, fix.lon)) - truth) if fix else np.inf)
    radii_m = [outcome.fix.radius_m if outcome.fix else np.nan for outcome in outcomes]
    return outcomes, np.array(errors_m), np.array(radii_m)


def assert_integrity(outcomes, errors_m, radii_m):
    assert not (errors_m > np.maximum(20, 2 * radii_m)).any()
    assert (errors_m > radii_m).sum() <= 0.1 * len(errors_m)
    assert GpsState.SUSPECT not in {outcome.gps for outcome in outcomes}


@pytest.mark.parametrize(
    ("fault", "advisory"),
    [
        (Fault(), None),
        (Fault(fov_scale=1.25), "calibration says 90°"),
        (Fault(fov_scale=0.75), "calibration says 54°"),
        (Fault(pitch_deg=-12), "to the mount's pitch"),
        (Fault(roll_deg=12), "to the mount's roll"),
        (Fault(map_offset_m=(60, -50)), "m off GPS"),
        (Fault(yaw_deg=140), "heading from vision"),
        (Fault(zoom=1.8), "calibration says 72°"),
        (Fault(is_inverted=True, has_overlay=True), None),
    ],
    ids=["none", "wide", "narrow", "pitch", "roll", "map", "compass", "zoom", "inverted"],
)
def test_a_fault_is_estimated_and_announced(site, aircraft, observations, fault, advisory):
    outcomes, errors_m, radii_m = fly(site, aircraft, observations, fault, 32, gps_until_s=28)
    assert_integrity(outcomes, errors_m, radii_m)
    assert np.mean(errors_m[28:] < 10) >= 0.85
    assert [advisory in text for text in outcomes[-1].advisories] == [True] * bool(advisory)


def test_a_cold_start_needs_neither_gps_nor_compass(site, aircraft, observations):
    outcomes, errors_m, radii_m = fly(
        site, aircraft, observations[20:32], Fault(yaw_deg=-100), 0, 0
    )
    assert_integrity(outcomes, errors_m, radii_m)
    assert errors_m[9:].max() < 15


def test_video_matches_every_third_frame_and_each_fix_is_of_its_own_frame(site, aircraft):
    matcher = Mock(wraps=DenseMatcher(site, site.map, Runtime()))
    localizer = Localizer(site, aircraft.plan.camera, matcher, Stopwatch())
    fly(site, aircraft, render(aircraft, np.arange(12) / 2), localizer=localizer)
    matcher.reset_mock()
    video = render(aircraft, 6 + np.arange(18) / 30)
    outcomes, errors_m, radii_m = fly(site, aircraft, video, localizer=localizer)
    assert_integrity(outcomes, errors_m, radii_m)
    assert matcher.refine.call_count == 6
    assert [o.fix.source for o in outcomes] == ["map"] * 18
    assert [o.fix.coasted_s for o in outcomes[:3]] == [0, 0.03, 0.07]
    positions = np.array([o.pose_estimate.pose.position[:2] for o in outcomes[:3]])
    expected = np.subtract(*(aircraft.route.get_state(6 + n / 30).position[:2] for n in (2, 0)))
    assert positions[2] - positions[0] == pytest.approx(expected, abs=0.2)

    mirrored = [
        replace(o, frame=o.frame[:, ::-1].copy())
        for o in render(aircraft, np.arange(198, 204) / 30)
    ]
    outcomes, _, _ = fly(site, aircraft, mirrored, localizer=localizer)
    assert {o.fix.source for o in outcomes} == {"odometry"}


def test_frames_with_one_time_stamp_are_each_matched(site, aircraft, observations):
    localizer = create_localizer(site, aircraft.plan.camera)
    mirrored = replace(observations[7], frame=observations[7].frame[:, ::-1].copy())
    outcomes, _, _ = fly(site, aircraft, [*observations[:8], mirrored], localizer=localizer)
    assert [o.fix.source for o in outcomes[-2:]] == ["map", "odometry"]


def test_photos_twenty_seconds_apart_hold_a_track(site, aircraft):
    _, errors_m, _ = fly(site, aircraft, render(aircraft, range(0, 81, 20)), gps_until_s=1)
    assert errors_m.max() < 15


@pytest.mark.parametrize(
    ("row_step", "gps_until_s"),
    [(1, 0), (1, 99), (-1, 7)],
    ids=["mirrored", "mirrored with GPS", "rotated"],
)
def test_a_wrong_map_gives_no_fix(flight, aircraft, observations, tmp_path, row_step, gps_until_s):
    with rasterio.open(flight.directory / "map.tif") as source:
        profile, bands = source.profile, source.read()
    with rasterio.open(tmp_path / "mirrored.tif", "w", **profile) as mirrored:
        mirrored.write(bands[:, ::row_step, ::-1])
    site = build_site(tmp_path / "site", SiteSources((tmp_path / "mirrored.tif",)), Runtime())
    outcomes, _, _ = fly(site, aircraft, observations[:16], gps_until_s=gps_until_s)
    assert {outcome.fix for outcome in outcomes} == {None}


def test_the_fix_is_no_copy_of_gps(site, aircraft, observations):
    moved_gps = FRAME.to_lat_lon(FRAME.to_local(observations[0].sensors.gps) + 9)
    unshifted, shifted = (
        fly(site, aircraft, first)[0][0].fix
        for first in (observations[:1], change_samples(observations[:1], gps=moved_gps))
    )
    assert (shifted.lat, shifted.lon) == pytest.approx((unshifted.lat, unshifted.lon), abs=1.5e-5)


@pytest.mark.parametrize("gps_until_s", [10, 99])
@pytest.mark.parametrize("fault", [Fault(is_frozen=True), Fault(has_cloud=True, has_overlay=True)])
def test_featureless_frames_withdraw_the_fix(site, aircraft, observations, fault, gps_until_s):
    outcomes, errors_m, radii_m = fly(site, aircraft, observations[:28], fault, 16, gps_until_s)
    assert_integrity(outcomes, errors_m, radii_m)
    assert outcomes[-1].fix is None
    assert outcomes[-1].reason in (NoFixReason.FROZEN_IMAGE, NoFixReason.NO_DETAIL)


@pytest.mark.parametrize(("has_velocity", "coasting_range_s"), [(False, (2, 6)), (True, (12, 12))])
def test_darkness_is_bridged_for_as_long_as_the_radius_allows(
    site, aircraft, has_velocity, coasting_range_s
):
    observations = []
    for observation in render(aircraft, np.arange(0, 31, 0.5)):
        time_s = observation.sensors.time_s
        velocity = tuple(aircraft.route.get_state(time_s).velocity) if has_velocity else None
        frame = observation.frame // 64 if 16 <= time_s < 28 else observation.frame
        observations += change_samples([replace(observation, frame=frame)], velocity_m_s=velocity)
    outcomes, errors_m, radii_m = fly(site, aircraft, observations, gps_until_s=14)
    assert_integrity(outcomes, errors_m, radii_m)
    coasting = [outcome.fix for outcome in outcomes[32:56] if outcome.fix]
    assert {fix.source for fix in coasting} == {"odometry"}
    assert coasting_range_s[0] <= len(coasting) / 2 <= coasting_range_s[1]
    assert coasting[-1].radius_m > 1.4 * coasting[-1].coasted_s  # an unaided EKF's drift in m/s
    assert errors_m[-1] < 6


class FailingMatcher:
    """A `MapMatcher` that stops matching."""

    def __init__(self, matcher):
        self.matcher, self.is_failing = matcher, False

    def search(self, query, request):
        return ([], 1) if self.is_failing else self.matcher.search(query, request)

    def refine(self, query, prior, terrain):
        return None if self.is_failing else self.matcher.refine(query, prior, terrain)


def test_odometry_continues_the_track_and_never_marks_gps_suspect(site, aircraft, observations):
    matcher = FailingMatcher(DenseMatcher(site, site.map, Runtime()))
    localizer = Localizer(site, aircraft.plan.camera, matcher, Stopwatch())
    fly(site, aircraft, observations[:10], localizer=localizer)
    matcher.is_failing = True
    outcomes, errors_m, radii_m = fly(
        site, aircraft, observations[10:15], Fault(drift_m_s=(8, 0)), 10, localizer=localizer
    )
    assert {(outcome.gps, outcome.fix.source) for outcome in outcomes} == {("good", "odometry")}
    assert errors_m[-1] < min(radii_m[-1], 0.2 * 5 * aircraft.plan.speed_m_s)


def test_a_wrong_track_is_replaced(site, aircraft, observations):
    localizer = create_localizer(site, aircraft.plan.camera)
    for time_s, observation in enumerate(observations[:4] + observations[32:44]):
        sample = replace(observation.sensors, time_s=float(time_s), gps=None)
        fix = localizer.localize(ImagePyramid(observation.frame, aircraft.plan.camera), sample).fix
    assert (
        np.hypot(*FRAME.to_local((fix.lat, fix.lon)) - aircraft.route.get_state(43).position[:2])
        < 12
    )


def test_drifting_gps_is_suspect_before_25_m_and_not_followed(site, aircraft, observations):
    outcomes, errors_m, _ = fly(site, aircraft, observations, Fault(drift_m_s=(1.2, 0)), 18)
    assert {outcome.gps for outcome in outcomes[:18]} == {GpsState.GOOD}
    assert {outcome.gps for outcome in outcomes[38:]} == {GpsState.SUSPECT}
    assert errors_m[18:].max() < 10


def test_a_drift_that_began_before_the_first_match_is_no_map_offset(site, aircraft, observations):
    outcomes, errors_m, radii_m = fly(
        site, aircraft, observations[:20], Fault(drift_m_s=(0, 1.5)), -50
    )
    assert not (errors_m > np.maximum(20, 2 * radii_m)).any()
    assert (outcomes[-1].gps, errors_m[-1] < 12) == (GpsState.SUSPECT, True)


def test_gps_that_appears_late_is_tested_against_the_map(site, aircraft, observations):
    late = [
        change_samples([o], gps=FRAME.to_lat_lon(FRAME.to_local(o.sensors.gps) + 45))[0]
        for o in observations[10:16]
    ]
    outcomes, errors_m, _ = fly(site, aircraft, change_samples(observations[:10], gps=None) + late)
    assert {outcome.gps for outcome in outcomes[10:]} == {GpsState.SUSPECT}
    assert errors_m[10:].max() < 12


def test_the_next_flight_and_a_restart_keep_the_biases(site, aircraft, observations):
    fault = Fault(pitch_deg=-10, map_offset_m=(40, 0))
    faulty_site, camera = fault.apply_to_site(site), aircraft.plan.camera
    first, next_flight, restarted = (create_localizer(faulty_site, camera) for _ in range(3))
    fly(site, aircraft, observations[:39], fault, localizer=first)
    snapshot = first.take_snapshot(38.0)
    next_flight.load_biases(snapshot.biases)
    restarted.resume(snapshot, 40.0)
    for localizer in (next_flight, restarted):
        _, errors_m, _ = fly(site, aircraft, observations[40:], fault, 0, 0, localizer)
        assert errors_m.max() < 8


def test_a_wrong_launch_point_is_corrected_by_the_map(site, aircraft, observations):
    localizer = create_localizer(site, aircraft.plan.camera)
    localizer.set_launch_point(FRAME.to_lat_lon(np.array([50.0, 0])))
    dark = [replace(observations[0], frame=observations[0].frame // 64)]
    outcomes, errors_m, radii_m = fly(
        site, aircraft, dark + observations[1:4], None, 0, 0, localizer
    )
    assert (outcomes[0].fix.source, errors_m[0]) == ("odometry", pytest.approx(50, abs=1))
    assert_integrity(outcomes, errors_m, radii_m)
    assert errors_m[-1] < 12


@pytest.mark.parametrize(
    "plan",
    [
        FlightPlan(height_m=50, pitch_deg=-45),
        FlightPlan(height_m=80, pitch_deg=-20),
        FlightPlan(pitch_deg=-90, stabilised=False),
        FlightPlan(
            camera=replace(Camera.from_hfov(960, 540, 72), distortion=(-0.25, 0.06, 0, 0, 0))
        ),
    ],
    ids=["low", "shallow", "fixed", "distorted"],
)
def test_position_is_accurate_at_other_heights_tilts_and_lenses(site, town, plan):
    aircraft = Aircraft(town, plan)
    outcomes, errors_m, radii_m = fly(site, aircraft, render(aircraft, range(20)), gps_until_s=12)
    assert_integrity(outcomes, errors_m, radii_m)
    assert np.median(errors_m[12:]) < 4
    assert errors_m[12:].max() < 15


@pytest.mark.parametrize(("gps_until_s", "is_kept"), [(99, False), (4, True)])
def test_a_soon_lost_calibration_is_discarded_only_with_gps(
    site, aircraft, observations, gps_until_s, is_kept
):
    localizer = create_localizer(site, aircraft.plan.camera)
    blank = [replace(o, frame=0 * o.frame) for o in observations[4:20]]
    outcomes, _, _ = fly(
        site, aircraft, observations[:4] + blank, gps_until_s=gps_until_s, localizer=localizer
    )
    assert outcomes[3].fix
    assert (localizer.take_snapshot(20).biases is not None) == is_kept
    assert localizer._tracker._compass_monitor.is_map_proven == is_kept
