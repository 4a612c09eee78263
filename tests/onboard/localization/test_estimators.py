"""The solver, the filter and the bias estimator on seeded noise, with no network."""

from dataclasses import replace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, make_yaw_rotation
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.localization.bias_estimator import BIAS_OFFSET, BiasEstimator, Comparison
from pilotage.onboard.localization.candidates import Candidate, find_confirmed, prune_candidates
from pilotage.onboard.localization.gps_monitor import GpsMonitor, Residual
from pilotage.onboard.localization.kalman import Gaussian, compute_radius_95
from pilotage.onboard.localization.map_matcher import MapMatch, PoseHypothesis
from pilotage.onboard.localization.matching.pose_solver import PoseProblem, estimate_pose
from pilotage.onboard.localization.mosaic import RollingMosaic
from pilotage.onboard.localization.odometry import OdometryStep
from pilotage.onboard.localization.position_filter import Motion, PositionFilter
from pilotage.onboard.localization.priors import PositionPrior, limit_first_track_evidence
from pilotage.onboard.localization.search_schedule import SearchSchedule
from pilotage.onboard.localization.tracker import MapTracker, TrackingState
from pilotage.onboard.localization.view_matching import SOLVER_PRIOR_SD
from pilotage.onboard.localization.view_parameters import LOG_FOCAL, POSITION, MatchQuery
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.utils.stopwatch import Stopwatch

CAMERA = Camera.from_hfov(960, 540, 72)
HEIGHT_M = 100.0
WIDE_PRIOR = Gaussian(np.zeros(8), np.diag(np.square([50, 50, 0.3, 0.15, 0.15, 0.15, 0.25, 30])))
FLAT = TerrainModel.from_prior()


def solve_scene(rng, truth, pitch_deg, relief_scale=1.0, outlier_share=0.0, prior=WIDE_PRIOR):
    """Random hills and clutter, seen under the parameters `truth`, then fitted from `prior`."""
    query = MatchQuery(
        ImagePyramid(np.zeros((54, 96, 3)), CAMERA), Attitude(0, pitch_deg, 30), HEIGHT_M
    )
    geometry = query.compute_geometry(truth)
    centre = truth[POSITION] + HEIGHT_M * geometry.scene_direction
    terrain = FLAT.recentre_lattice(centre, 224)
    hills = replace(terrain, mean=rng.multivariate_normal(terrain.mean, terrain.covariance))
    # As in flight, the rays are fixed by the patches and the terrain decides where they end.
    points = flat_points = centre + rng.uniform(-55, 55, (80, 2))
    slopes, clutter = (flat_points - truth[POSITION]) / HEIGHT_M, rng.normal(0, 3, 80)
    mean_height = hills.compute_heights(points).mean()
    for _ in range(6):
        heights = relief_scale * (hills.compute_heights(points) - mean_height + clutter)
        points = flat_points - slopes * heights[:, None]
    optical = geometry.pose.to_optical(np.column_stack([flat_points, np.zeros(80)]))
    pixels = geometry.camera.project(optical)
    points = points + relief_scale * rng.normal(0, 1.3, points.shape)
    points += (rng.random((len(points), 1)) < outlier_share) * rng.uniform(-20, 20, points.shape)
    camera = query.correct_camera(prior.mean)
    # A confidence of 4 makes each of these independent points one whole sample.
    problem = PoseProblem(
        camera,
        query.attitude,
        HEIGHT_M,
        camera.unproject(pixels),
        flat_points,
        points,
        np.full(80, 4.0),
        4,
    )
    return estimate_pose(problem, prior, terrain)


def make_match(estimate, centre=(0, 0), ratio=20.0):
    return MapMatch(
        estimate.parameters,
        estimate.information,
        estimate.gradient,
        estimate.terrain,
        np.array(centre, float),
        HEIGHT_M - estimate.parameters[-1],
        110.0,
        ratio,
    )


def start_filter(match):
    return PositionFilter.from_calibration(np.zeros(4)).relocate(match.parameters, 500, 0.7, 200)


@given(st.floats(-0.12, 0.12), st.floats(-0.06, 0.06), st.floats(-8, 8))
def test_the_solver_recovers_focal_length_and_pitch_among_outliers(log_focal, pitch_rad, east_m):
    truth = np.array([east_m, 3, 0, pitch_rad, 0, 0, log_focal, 0])
    estimate = solve_scene(np.random.default_rng(0), truth, -45, 0.0, outlier_share=0.2)
    assert estimate.parameters[LOG_FOCAL] == pytest.approx(log_focal, abs=0.03)
    assert estimate.parameters[POSITION] == pytest.approx(truth[POSITION], abs=4)


@pytest.mark.parametrize("pitch_deg", [-45, -90])
def test_the_solvers_covariance_is_consistent(pitch_deg):
    rng, squared_distances = np.random.default_rng(1), []
    for _ in range(60):
        estimate = solve_scene(rng, np.zeros(8), pitch_deg)
        covariance = np.linalg.inv(estimate.information + np.linalg.inv(WIDE_PRIOR.covariance))
        position = Gaussian(estimate.parameters[POSITION], covariance[POSITION, POSITION])
        squared_distances.append(position.compute_distance() ** 2)
    assert 0.7 < np.mean(squared_distances) < 2.8  # 2 for an exact covariance


@pytest.mark.parametrize("pitch_deg", [-45, -90])
def test_the_filters_covariance_is_consistent_over_independent_scenes(pitch_deg):
    rng, squared_distances, log_focals = np.random.default_rng(2), [], []
    for _ in range(12):
        position_filter = PositionFilter.from_calibration(np.zeros(4)).relocate(
            np.zeros(8), 30, 0.2, 30
        )
        for _ in range(15):
            prior = position_filter.parameters.add_noise(SOLVER_PRIOR_SD**2)
            match = make_match(solve_scene(rng, np.zeros(8), pitch_deg, prior=prior))
            position_filter = position_filter.update_with_match(match)
            squared_distances.append(position_filter.position.compute_distance() ** 2)
            position_filter = position_filter.set_velocity(np.zeros(2), 12).predict(
                Motion(10, 0, 0, 110)
            )
        log_focals.append(position_filter.calibration.mean[3])
    assert 0.5 < np.mean(squared_distances) < 3
    assert abs(np.mean(log_focals)) < 0.05  # also straight down, where it is unobservable


@pytest.mark.parametrize(("ratio", "is_confirmed"), [(16, False), (25, True)])
def test_a_match_far_from_a_coasting_track_needs_more_evidence(ratio, is_confirmed):
    match = make_match(solve_scene(np.random.default_rng(3), np.zeros(8), -45), ratio=ratio)
    matcher = Mock()
    matcher.search.return_value = [PoseHypothesis(1.0, match.parameters)], 1
    tracker = MapTracker(matcher, FLAT, 1e6, Stopwatch())
    sample = TelemetrySample(0.0, HEIGHT_M, Attitude(0, -45, 30), None)
    query = MatchQuery(
        ImagePyramid(np.zeros((54, 96, 3), np.uint8), CAMERA), sample.attitude, HEIGHT_M
    )
    prior = PositionPrior(np.zeros(2), 8.0)
    matcher.refine.return_value = replace(match, log_likelihood_ratio=40)  # proves the map
    tracker.predict(sample, is_inertial=False)
    assert isinstance(tracker.update(query, tracker.filter.calibration, prior), MapMatch)

    distant = match.parameters + np.eye(8)[0] * 200
    coasting = tracker.filter.relocate(distant, 20, 0.02, 3, 0.5)
    tracker.start_track(coasting, 1.0, TrackingState.COASTING)
    matcher.refine.return_value = match
    tracker.predict(replace(sample, time_s=2.0), is_inertial=False)
    outcome = tracker.update(query, tracker.filter.calibration, prior)
    assert isinstance(outcome, MapMatch) == is_confirmed


def test_hovering_does_not_reduce_the_calibration_covariance():
    match = make_match(solve_scene(np.random.default_rng(3), np.zeros(8), -45))
    position_filter = start_filter(match).update_with_match(match)
    first_sd = position_filter.calibration.standard_deviations[3]
    for _ in range(300):
        position_filter = position_filter.predict(Motion(0.03, 0, 100, 110)).update_with_match(
            match
        )
    assert position_filter.calibration.standard_deviations[3] > 0.7 * first_sd


@pytest.mark.parametrize(("step_m", "expected"), [(0, False), (110, True)])
def test_weak_matches_confirm_only_over_new_ground(step_m, expected):
    estimate = solve_scene(np.random.default_rng(4), np.zeros(8), -45)
    first = make_match(estimate, ratio=6.0)
    candidate = Candidate.from_match(start_filter(first), first, -5, 11, True)
    for index in range(1, 6):
        candidate = candidate.add_match(make_match(estimate, (index * step_m, 0), 6.0))
    assert bool(find_confirmed([candidate])) == expected


@pytest.mark.parametrize(("ratio", "expected"), [(17.0, False), (21.0, True)])
def test_one_scene_starts_a_first_track_only_if_it_is_decisive(ratio, expected):
    match = make_match(solve_scene(np.random.default_rng(4), np.zeros(8), -45), ratio=ratio)
    candidate = Candidate.from_match(start_filter(match), match, -8, 8, True, ratio_cap=12)
    assert bool(find_confirmed([candidate])) == expected


@pytest.mark.parametrize("ratio", [10.0, 17.0, 19.0, 25.0])
def test_a_less_likely_first_location_is_never_easier_to_confirm(ratio):
    match = make_match(solve_scene(np.random.default_rng(4), np.zeros(8), -45), ratio=ratio)
    position_filter, log_odds = start_filter(match), []
    for unlimited_log_prior in np.arange(-20, 0, 0.25):
        log_prior, cap = limit_first_track_evidence(unlimited_log_prior, is_mosaic=False)
        log_odds.append(
            Candidate.from_match(position_filter, match, log_prior, 8, True, cap).log_odds
        )
    assert (np.diff(log_odds) >= 0).all()


@pytest.mark.parametrize(("scene_count", "expected"), [(0.9, False), (1.5, True)])
def test_a_symmetric_street_does_not_start_a_first_track(scene_count, expected):
    estimate = solve_scene(np.random.default_rng(4), np.zeros(8), -45)
    first = make_match(estimate, ratio=17.0)
    log_prior, cap = limit_first_track_evidence(-10.6, is_mosaic=False)
    candidate = Candidate.from_match(start_filter(first), first, log_prior, 8, True, cap)
    for east_m in np.linspace(0, scene_count * first.scene_size_m, 10)[1:]:
        candidate = candidate.add_match(make_match(estimate, (east_m, 0), 17.0))
    assert bool(find_confirmed([candidate])) == expected


@pytest.mark.parametrize(("speed_m_s", "is_accepted"), [(5.0, True), (0.5, False)])
def test_odometry_scale_cannot_explain_a_wrong_velocity(speed_m_s, is_accepted):
    started = PositionFilter.from_calibration(np.zeros(4)).relocate(np.zeros(8), 2, 0.02, 2)
    moving = started.set_velocity(np.array([speed_m_s, 0]), 0.1).mark_keyframe()
    predicted = moving.predict(Motion(0.5, 0, 0, 20, is_inertial=True))
    step = OdometryStep(np.array([4.0, 0]), sd_m=0.1, scale_sd=0.5, scene_size_m=20)
    assert (predicted.update_with_step(step) is not None) == is_accepted


@pytest.mark.parametrize(("scene_size_m", "is_accepted"), [(27, False), (300, True)])
def test_a_surprising_step_in_a_small_scene_is_taken_as_false(scene_size_m, is_accepted):
    started = PositionFilter.from_calibration(np.zeros(4)).relocate(np.zeros(8), 2, 0.02, 2)
    moving = started.set_velocity(np.array([8.0, -8]), 3.5).mark_keyframe()
    predicted = moving.predict(Motion(1, 0, 0, scene_size_m))
    step = OdometryStep(np.array([-6.0, -7]), 1.6, 0.15, scene_size_m)
    assert (predicted.update_with_step(step) is not None) == is_accepted


def test_dolly_zoom_noise_leaves_the_scene_and_its_scale_certain():
    started = PositionFilter.from_calibration(np.zeros(4)).relocate(np.zeros(8), 2, 0.02, 2)
    noisy = started.add_dolly_zoom_noise(0.1, np.array([0.0, 120]), 100)
    added = noisy.parameters.covariance - started.parameters.covariance
    # The camera's north, the log focal length and the level are parameters 1, 6 and 7.
    scene_north, log_scale = np.eye(8)[1] - 1.2 * np.eye(8)[7], np.eye(8)[6] + np.eye(8)[7] / 100
    assert added[1, 1] == pytest.approx(12**2)
    assert scene_north @ added @ scene_north == pytest.approx(0, abs=1e-9)
    assert log_scale @ added @ log_scale == pytest.approx(0, abs=1e-9)


def test_two_locations_that_fit_equally_confirm_neither():
    estimate, candidates = solve_scene(np.random.default_rng(4), np.zeros(8), -45), []
    for east_m in (0, 300):
        match = make_match(estimate, (east_m, 0), 30.0)
        match = replace(match, parameters=match.parameters + east_m * np.eye(8)[0])
        candidates.append(Candidate.from_match(start_filter(match), match, -8, 11, True))
    assert find_confirmed(candidates[:1])
    assert not find_confirmed(prune_candidates(candidates))


def estimate_biases(offset_m, drift_m_s):
    """A circuit of 200 s; GPS drifts from 100 s on."""
    rng, estimator = np.random.default_rng(5), BiasEstimator(np.zeros(7))
    for time_s in np.arange(0, 200, 2.0):
        rotation = make_yaw_rotation(3 * time_s)
        jacobian = np.column_stack([100 * rotation, np.zeros((2, 2)), np.eye(2), rotation[:, 1]])
        difference = offset_m + np.multiply(drift_m_s, max(time_s - 100, 0)) + rng.normal(0, 1, 2)
        estimator.add_comparison(
            Comparison(
                time_s, difference, jacobian, 4 * np.eye(2), 200 * rotation[:, 0], 110, 3 * time_s
            )
        )
    calibration = PositionFilter.from_calibration(np.zeros(4)).calibration
    return estimator.compute_posterior(calibration, np.zeros(2))


@pytest.mark.parametrize("offset_m", [(3, -2), (70, 60)])
@pytest.mark.parametrize("drift_m_s", [(0, 0), (0.2, 0), (0, -1)])
def test_a_constant_offset_is_learnt_and_a_drift_is_not(offset_m, drift_m_s):
    posterior = estimate_biases(offset_m, drift_m_s)
    assert posterior.best.mean[BIAS_OFFSET] == pytest.approx(offset_m, abs=2.5)
    expected_onset_s = pytest.approx(100, abs=25) if any(drift_m_s) else np.inf
    assert posterior.drift_onset_s == expected_onset_s


@pytest.mark.parametrize(("is_heading_checked", "frame_count"), [(True, 80), (False, 30)])
def test_the_schedule_reaches_every_heading_across_frames(is_heading_checked, frame_count):
    schedule = SearchSchedule()
    cells = [
        cell
        for _ in range(frame_count)
        for cell, _ in schedule.iterate_cells(0.04, False, is_heading_checked, 1)
    ]
    assert {cell.yaw_deg for cell in cells} == set(range(-168, 169, 24))


def test_the_mosaic_reproduces_the_ground():
    ground = cv2.GaussianBlur(
        np.random.default_rng(6).integers(0, 255, (400, 400, 3), np.uint8), (0, 0), 2
    )
    camera, mosaic = Camera(60, 40, 40, 40, 29.5, 19.5), RollingMosaic()  # 0.5 m a pixel at 20 m
    for index in range(12):
        frame = ground[300 - 10 * index : 340 - 10 * index, 100:160]
        query = MatchQuery(ImagePyramid(frame, camera), Attitude(0, -90, 0), 20)
        mosaic.add_frame(query, np.zeros(8), 20, np.array([0, 5.0]))
    virtual = mosaic.make_query(False)
    left, top = round(virtual.pyramid.camera.cx - 29.5), round(virtual.pyramid.camera.cy - 19.5)
    strip = virtual.pyramid.get_level(224)[top + 3 : top + 145, left + 3 : left + 57]
    assert np.corrcoef(strip.ravel(), ground[193:335, 103:157].ravel())[0, 1] > 0.95
    # A new estimate of the scene's height does not rescale the tiles that are already there.
    mosaic.add_frame(query, np.zeros(8), 7, np.array([0, 5.0]))
    assert mosaic.compute_assumed_height(query) == pytest.approx(19)
    is_kept = []
    for _ in range(3):
        mosaic.add_frame(query, np.zeros(8), 20, None)
        is_kept.append(mosaic.make_query(False) is not None)
    assert is_kept == [True, True, False]


def test_a_jump_and_jamming_are_suspect_without_vision():
    jumping, jammed = GpsMonitor(), GpsMonitor()
    for time_s in np.arange(0, 6, 0.2):
        jumping.update(time_s, np.array([10 * time_s + 100 * (time_s > 3), 0]), False, None)
        jammed.update(time_s, None if time_s > 1 and time_s % 2 < 1 else np.zeros(2), False, None)
        assert time_s > 1 or jumping.state == jammed.state == "good"
    assert jumping.state == jammed.state == "suspect"


@pytest.mark.parametrize(
    ("sd_m", "is_vision_steady", "suspect_count"), [(1, True, 13), (10, True, 0), (1, False, 0)]
)
def test_only_an_attributed_disagreement_marks_gps_suspect(sd_m, is_vision_steady, suspect_count):
    monitor, states = GpsMonitor(), []
    for time_s in range(25):
        difference = Gaussian(np.array([20.0 * (time_s < 5), 1]), sd_m**2 * np.eye(2))
        states.append(
            monitor.update(time_s, np.zeros(2), True, Residual(difference, is_vision_steady))
        )
    assert states == ["good"] * 2 + ["suspect"] * suspect_count + ["good"] * (23 - suspect_count)


@given(st.floats(0.1, 30), st.floats(0.1, 30), st.floats(0, 180))
def test_the_radius_holds_95_percent(first_sd, second_sd, angle_deg):
    samples = np.random.default_rng(0).normal(0, [first_sd, second_sd], (20_000, 2))
    rotation = make_yaw_rotation(angle_deg)
    radius = compute_radius_95(rotation @ np.diag([first_sd**2, second_sd**2]) @ rotation.T)
    assert np.mean(np.linalg.norm(samples, axis=1) < radius) == pytest.approx(0.95, abs=0.012)
