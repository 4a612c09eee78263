"""The lens models, against OpenCV's projection."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.onboard.geometry.camera import Camera

CAMERAS = {
    "ideal": Camera.from_hfov(1280, 720, 72),
    "barrel": Camera(1280, 720, 900, 905, 630, 370, (-0.25, 0.08, 0.001, -0.002, -0.01)),
    "rational": Camera(
        1280, 720, 720, 721, 650, 350, (0.6, 0.03, 2e-4, -1e-4, 0, 0.93, 0.15, 2e-3)
    ),
    "fisheye": Camera(1280, 720, 470, 471, 645, 355, (-0.02, 0.004, -0.002, 3e-4), "fisheye"),
    "equidistant": Camera.from_hfov(1280, 960, 160, "fisheye"),
}
cameras = st.sampled_from(list(CAMERAS.values()))
unit_interval = st.floats(0, 1)


def project_with_opencv(camera, rays):
    project = cv2.fisheye.projectPoints if camera.model == "fisheye" else cv2.projectPoints
    pose = np.zeros(3), np.zeros(3)
    return project(rays[None], *pose, camera.matrix, np.array(camera.distortion))[0].reshape(-1, 2)


@given(cameras, unit_interval, unit_interval, st.floats(0.7, 1.3))
def test_project_inverts_rays_at_any_focal_scale(camera, x, y, focal_scale):
    camera = replace(camera, fx=camera.fx * focal_scale, fy=camera.fy * focal_scale)
    pixel = np.array([[x * (camera.width - 1), y * (camera.height - 1)]])
    assert camera.project(7 * camera.unproject(pixel)) == pytest.approx(pixel, abs=0.01)


@pytest.mark.parametrize("name", CAMERAS)
def test_projection_agrees_with_opencv(name):
    camera = CAMERAS[name]
    rays = camera.grid_rays[camera.grid_rays[:, 2] == 1]
    assert len(rays) >= 69
    assert camera.project(rays) == pytest.approx(project_with_opencv(camera, rays), abs=1e-3)


@pytest.mark.parametrize("name", CAMERAS)
def test_no_direction_outside_the_view_folds_into_the_frame(name):
    camera = CAMERAS[name]
    directions = np.vstack([np.random.default_rng(0).normal(size=(5000, 3)), [0, 0, -1]])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    pixels = camera.project(100 * directions)
    is_visible = camera.contains(pixels)
    rays = camera.unproject(pixels[is_visible])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    assert rays == pytest.approx(directions[is_visible], abs=1e-5)


@given(cameras, st.integers(-3, 3))
def test_rotated_camera_follows_the_rotated_frame(camera, quarter_turns):
    frame = np.zeros((camera.height, camera.width), bool)
    frame[100, 200] = True
    pixel = np.argwhere(np.rot90(frame, quarter_turns))[:, ::-1]
    ((x, y, _),) = camera.unproject(np.array([[200, 100]]))
    expected = complex(x, y) * (-1j) ** quarter_turns
    ((x, y, _),) = camera.rotate_quarter_turns(quarter_turns).unproject(pixel)
    assert complex(x, y) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("model", "hfov_deg"), [("pinhole", 72), ("fisheye", 160)])
def test_field_of_view_survives_resizing(model, hfov_deg):
    camera = Camera.from_hfov(1920, 1080, hfov_deg, model)
    assert camera.scale_to_size(640, 360).hfov_deg == pytest.approx(hfov_deg)
