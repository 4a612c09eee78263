"""Heading and scene points from parallax."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.pose import Pose, wrap_deg
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.identification.motion_stereo import (
    make_keyframe,
    measure_stereo,
    rotate_offsets,
    solve_motion,
)
from pilotage.onboard.identification.view import View


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def create_keyframe(aircraft, time_s, yaw_error_deg=0, height_error_m=0, frame=None):
    camera, true = aircraft.plan.camera, aircraft.get_camera_pose(time_s)
    pose = Pose(
        true.position + np.array([0, 0, height_error_m]), true.attitude.add_yaw(yaw_error_deg)
    )
    view = View.from_estimate(
        CameraPoseEstimate.from_telemetry(pose, camera, TerrainModel.from_prior())
    )
    frame = aircraft.capture_frame(time_s) if frame is None else frame
    return make_keyframe(ImagePyramid(frame, camera), view)


@given(st.floats(0, 360), st.floats(-180, 180), st.floats(-3, 3), st.integers(0, 99))
def test_the_direction_of_motion_is_found_for_any_compass_error(
    course_deg, error_deg, rise_m, seed
):
    rng = np.random.default_rng(seed)
    points = rng.uniform([-80, 40, -125], [80, 220, -95], (80, 3))
    translation = rotate_offsets(np.array([[0, 12, rise_m]]), course_deg)
    second = normalize(points - translation) + rng.normal(0, 3e-4, points.shape)
    second[:8] += rng.normal(0, 0.03, (8, 3))
    baseline = rotate_offsets(translation, error_deg)[0]
    solved, _, is_inlier = solve_motion(normalize(points), normalize(second), baseline, 1e-3, 0.007)
    assert solved == pytest.approx(translation[0], abs=0.6)
    assert is_inlier[8:].all()


@pytest.mark.parametrize(("yaw_error_deg", "height_error_m"), [(0, 0), (45, 30), (-170, -30)])
def test_rendered_frames_give_heading_and_range(aircraft, town, yaw_error_deg, height_error_m):
    keyframes = (create_keyframe(aircraft, t, yaw_error_deg, height_error_m) for t in (3, 4.5))
    measurement = measure_stereo(*keyframes)
    assert abs(wrap_deg(measurement.yaw_offset_deg + yaw_error_deg)) < 3
    points = aircraft.get_camera_pose(4.5).position + rotate_offsets(
        measurement.offsets, -yaw_error_deg
    )
    assert -6 < np.median(points[:, 2] - town.layout.terrain.interpolate(points[:, :2])) < 12


@pytest.mark.parametrize("contrast", [0, 255])
def test_blank_or_unrelated_frames_give_no_measurement(aircraft, contrast):
    shape = (2, aircraft.plan.camera.height // 6, aircraft.plan.camera.width // 6, 3)
    noise = np.random.default_rng(0).integers(0, contrast + 1, shape, np.uint8)
    frames = noise.repeat(6, axis=1).repeat(6, axis=2)
    keyframes = (create_keyframe(aircraft, 3 + index, frame=frames[index]) for index in (0, 1))
    assert measure_stereo(*keyframes) is None
