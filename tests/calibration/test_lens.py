"""Lens calibration against known cameras."""

from functools import cache

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from videos import write_video

from pilotage.calibration.board import BoardView
from pilotage.calibration.lens import fit_lens
from pilotage.onboard.formats.camera_file import read_camera
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.raster import get_cell_indices

PINHOLE = Camera(960, 540, 700, 702, 490, 262, (-0.2, 0.05, 0.001, -0.001, 0.0))
FISHEYE = Camera(960, 540, 355, 356, 490, 262, (-0.02, 0.004, -0.002, 3e-4), "fisheye")
RATIONAL = Camera(960, 540, 470, 471, 490, 262, (0.62, 0.05, 2e-3, -1e-3, 0, 0.93, 0.16, 3e-3))
NARROW = Camera(960, 540, 1400, 1400, 490, 262, (0.1, 0.0, 0.001, 0.001, 0.0))
CHECKERBOARD = np.pad(
    np.kron(np.indices((7, 10)).sum(axis=0) % 2 * 255, np.ones((75, 75))), 75, constant_values=255
).astype(np.uint8)


def generate_poses(camera, count, spread=(0.27, 0.19), tilt_deg=35):
    """The axes and centre of a board one unit wide, in each ninth of the frame in turn."""
    rng, size = np.random.default_rng(0), np.array([camera.width, camera.height])
    for index in range(count):
        ray = camera.unproject(
            size * (0.5 + np.multiply(spread, [index % 3 - 1, index // 3 % 3 - 1]))
        )[0]
        facing = Rotation.align_vectors([ray], [[0, 0, 1]])[0]
        angles = rng.uniform(-tilt_deg, tilt_deg, 3) * [1, 1, 0.3]
        axes = (facing * Rotation.from_euler("xyz", angles, degrees=True)).as_matrix()
        yield axes, facing.apply([0, 0, camera.fx / 400 * rng.uniform(0.95, 1.1)])


@cache
def get_pixel_rays(camera):
    rays = camera.unproject(get_cell_indices(camera.width, camera.height))
    return rays.reshape(camera.height, camera.width, 3).astype(np.float32)


def render_views(board, camera, poses):
    board = cv2.resize(
        board, (900, 900 * len(board) // board.shape[1]), interpolation=cv2.INTER_AREA
    )
    noise = (
        np.random.default_rng(0).normal(20, 2, (2 * camera.height, camera.width)).astype(np.uint8)
    )
    for index, (axes, centre) in enumerate(poses):
        x, y, z = cv2.split(cv2.transform(get_pixel_rays(camera), axes.T))
        x0, y0, z0 = (centre @ axes).tolist()
        ranges = z0 / np.maximum(z, 1e-3)
        columns = 900 * (x * ranges - x0) + board.shape[1] / 2
        rows = 900 * (y * ranges - y0) + board.shape[0] / 2
        grey = cv2.remap(board, columns, rows, cv2.INTER_LINEAR, borderValue=120)
        grey = cv2.GaussianBlur(grey, (0, 0), 0.6)
        grey = cv2.addWeighted(grey, 0.8, noise[index : index + camera.height], 1, 0)
        yield cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)


def assert_same_lens(actual, expected):
    assert (actual.fx, actual.fy) == pytest.approx((expected.fx, expected.fy), rel=0.005)
    rays = expected.grid_rays
    assert np.median(np.abs(actual.project(rays) - expected.project(rays))) < 3
    assert actual.hfov_deg == pytest.approx(expected.hfov_deg, rel=0.01)


@pytest.mark.parametrize(
    ("camera", "model_name"),
    [(PINHOLE, "pinhole"), (NARROW, "pinhole"), (FISHEYE, "fisheye"), (RATIONAL, "rational")],
)
def test_model_is_selected_and_recovered_despite_a_bent_view(camera, model_name):
    rng, views = np.random.default_rng(1), []
    points = np.insert(get_cell_indices(10, 7).reshape(-1, 2), 2, 0, axis=1)
    for index, (axes, centre) in enumerate(generate_poses(camera, 36, (0.36, 0.3))):
        pixels = camera.project((points - [4.5, 3, 0]) / 11 @ axes.T + centre)
        pixels += rng.normal(0, 0.05 if index else 3, pixels.shape)
        views.append(BoardView(points[camera.contains(pixels)], pixels[camera.contains(pixels)]))
    fit = fit_lens(views, (camera.width, camera.height))
    assert (fit.model_name, fit.view_count, fit.advice) == (model_name, 35, [])
    assert_same_lens(fit.camera, camera)
    assert abs(fit.camera.fx / camera.fx - 1) < 4 * fit.focal_sd


@pytest.mark.parametrize("camera", [PINHOLE, FISHEYE], ids=["pinhole", "fisheye"])
def test_lens_is_recovered_from_a_video_of_the_printed_board(run_command, tmp_path, camera):
    run_command("calibrate", "board", "--out", tmp_path / "board.png")
    board = cv2.imread(str(tmp_path / "board.png"), cv2.IMREAD_GRAYSCALE)
    frames = render_views(board, camera, generate_poses(camera, 27, (0.33, 0.24)))
    write_video(tmp_path / "board.mp4", frames, range(27))
    run_command("calibrate", "lens", tmp_path / "board.mp4", "--out", tmp_path / "camera.yaml")
    assert_same_lens(read_camera(tmp_path / "camera.yaml"), camera)


def test_checkerboard_images_calibrate_and_poor_coverage_is_reported(
    run_command, run_failing_command, tmp_path
):
    def write_images(poses):
        for index, image in enumerate(render_views(CHECKERBOARD, PINHOLE, poses)):
            cv2.imwrite(str(tmp_path / f"{index}.BMP"), image)

    command = "calibrate", "lens", tmp_path, "--out", tmp_path / "out" / "camera.yaml"
    write_images(generate_poses(PINHOLE, 8, (0.02, 0.02), 3))
    assert "--checkerboard" in run_failing_command(*command)
    advice = run_failing_command(*command, "--checkerboard", "9x6")
    assert "top left" in advice
    assert "tilted" in advice
    assert not (tmp_path / "out").exists()
    write_images(generate_poses(PINHOLE, 18))
    run_command(*command, "--checkerboard", "9x6")
    assert_same_lens(read_camera(tmp_path / "out" / "camera.yaml"), PINHOLE)
