"""`camera.yaml`, and the calibration files of OpenCV, ROS and Kalibr."""

import json
from contextlib import suppress

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.camera_file import read_camera, write_camera
from pilotage.onboard.geometry.camera import Camera

PINHOLE = Camera(960, 540, 700, 702, 490, 262, (-0.2, 0.05, 0.001, -0.001, 0.0))
RATIONAL = Camera(960, 540, 540, 541, 490, 262, (0.6, 0.03, 2e-4, -1e-4, 0, 0.93, 0.15, 2e-3))
FISHEYE = Camera(960, 540, 380, 381, 490, 262, (-0.02, 0.004, -0.002, 3e-4), "fisheye")
ROS_MODELS = {PINHOLE: "plumb_bob", RATIONAL: "rational_polynomial", FISHEYE: "equidistant"}
each_camera = pytest.mark.parametrize("camera", ROS_MODELS, ids=ROS_MODELS.get)


@pytest.fixture(scope="module")
def parse(tmp_path_factory):
    path = tmp_path_factory.mktemp("camera") / "camera.yaml"

    def parse_text(text):
        path.write_text(text, encoding="utf-8")
        return read_camera(path)

    return parse_text


def write_opencv_file(path, camera, **extra_values):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    values = {
        "calibration_time": "Mon Jan  4 10:00:00 2027",
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_matrix": camera.matrix,
        "distortion_coefficients": np.array([camera.distortion]),
        "image_points": np.zeros((20, 54, 2), np.float32),
    }
    for name, value in (values | extra_values).items():
        storage.write(name, value)
    storage.release()
    return path


def format_camchain(camera, **overrides):
    lens = {
        "camera_model": "pinhole",
        "intrinsics": [camera.fx, camera.fy, camera.cx, camera.cy],
        "distortion_model": "equidistant" if camera.model == "fisheye" else "radtan",
        "distortion_coeffs": list(camera.distortion[:4]),
        "resolution": [camera.width, camera.height],
        "rostopic": "/cam0/image_raw",
    }
    return yaml.safe_dump({"cam0": lens | overrides})


@given(st.floats(100, 5000), st.floats(0, 640), st.tuples(*[st.floats(-1, 1)] * 5))
def test_any_pinhole_round_trips(tmp_path_factory, focal, cx, distortion):
    path = tmp_path_factory.getbasetemp() / "round_trip.yaml"
    write_camera(path, camera := Camera(640, 480, focal, focal + 1, cx, 240, distortion))
    assert read_camera(path) == camera


@each_camera
def test_each_model_round_trips(tmp_path, camera):
    write_camera(tmp_path / "camera.yaml", camera)
    assert read_camera(tmp_path / "camera.yaml") == camera


def test_fisheye_is_built_from_its_field_of_view(parse):
    camera = parse("width: 960\nheight: 540\nmodel: fisheye\nhfov_deg: 160")
    assert camera == Camera.from_hfov(960, 540, 160, "fisheye")


@pytest.mark.parametrize(
    ("lens", "message"),
    [
        ("fx: 4.5, fy: 4.5, cx: 320, cy: 240", "millimetres"),
        ("fx: 500, fy: 500, cx: 2000, cy: 1500", "outside the frame"),
        ("fx: 1500, fy: 1500, cx: 320, cy: 240, hfov_deg: 70", "contradicts"),
        ("hfov_deg: 155", "model: fisheye"),
        ("hfov_deg: 140, model: fisheye, distortion: [0, 0, 0, 0, 0]", "k1, k2, k3, k4"),
        ("hfov_deg: 140, model: fisheye, distortion: [-1, 0, 0, 0]", "folds back"),
        ("hfov_deg: 90, distortion: [0, 0, 0, 0, 0, 0]", "k4, k5, k6"),
    ],
)
def test_invalid_lens_is_refused(parse, lens, message):
    with pytest.raises(PilotageError, match=message):
        parse(f"{{width: 640, height: 480, {lens}}}")


@each_camera
@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
def test_opencv_file_is_read(tmp_path, suffix, camera):
    is_fisheye = int(camera.model == "fisheye")
    path = write_opencv_file(tmp_path / f"c{suffix}", camera, fisheye_model=is_fisheye)
    assert read_camera(path) == camera
    path.write_text(path.read_text()[:-60])
    with pytest.raises(PilotageError, match=path.name):
        read_camera(path)


def test_unmarked_fisheye_is_not_read_as_a_pinhole(tmp_path):
    path = write_opencv_file(tmp_path / "c.yml", FISHEYE)
    with pytest.raises(PilotageError, match="distortion_model: equidistant"):
        read_camera(path)
    path.write_text(path.read_text() + "distortion_model: equidistant\n")
    assert read_camera(path) == FISHEYE


def test_zero_padded_opencv_arrays_are_read(parse):
    distortion = [[*RATIONAL.distortion, *[0] * 6]]
    content = {"image_size": [960, 540], "mtx": RATIONAL.matrix.tolist(), "dist": distortion}
    assert parse(json.dumps(content, indent=2)) == RATIONAL
    distortion[0][9] = 0.01
    with pytest.raises(PilotageError, match="thin-prism"):
        parse(json.dumps(content))


@each_camera
def test_ros_file_and_topic_echo_are_read(parse, camera):
    matrix, distortion = camera.matrix.ravel().tolist(), list(camera.distortion)
    model = {"distortion_model": ROS_MODELS[camera]}
    content = {
        "image_width": 960,
        "image_height": 540,
        "camera_matrix": {"rows": 3, "cols": 3, "data": matrix},
        "distortion_coefficients": {"rows": 1, "cols": len(distortion), "data": distortion},
    }
    assert parse(yaml.safe_dump(content | model)) == camera
    for k, d in ("kd", "KD"):  # ROS 2 and ROS 1
        message = {"height": 540, "width": 960, k: matrix, d: distortion, "roi": {"width": 0}}
        assert parse((yaml.safe_dump(message | model) + "---\n") * 3) == camera
    with pytest.raises(PilotageError, match="uncalibrated"):
        parse(yaml.safe_dump(message | {k: [0] * 9}))


@pytest.mark.parametrize("camera", [PINHOLE, FISHEYE])
def test_kalibr_camchain_is_read(parse, camera):
    text = format_camchain(camera)
    assert parse(text) == camera
    with pytest.raises(PilotageError, match="cam0, cam1"):
        parse(text + text.replace("cam0", "cam1"))


@pytest.mark.parametrize(
    ("model", "parameters", "focal", "radius_at_60_deg"),
    [
        ("omni", [1.0], 760, np.tan(np.pi / 6)),  # stereographic
        ("ds", [0.0, 0.5], 380, 2 * np.tan(np.pi / 6)),
        ("eucm", [0.6, 1.0], 380, np.sin(np.pi / 3) / 0.8),
    ],
)
def test_kalibr_wide_angle_models_become_a_fisheye(
    parse, model, parameters, focal, radius_at_60_deg
):
    intrinsics = [*parameters, focal, focal, 490, 262]
    text = format_camchain(
        FISHEYE, camera_model=model, intrinsics=intrinsics, distortion_model="none"
    )
    pixel = parse(text).project(np.array([np.sqrt(3), 0, 1]))
    assert pixel == pytest.approx([490 + focal * radius_at_60_deg, 262], abs=0.1)


values = st.recursive(
    st.none() | st.floats() | st.integers() | st.sampled_from(["omni", "fov", "ds", "none"]),
    lambda inner: st.lists(inner, max_size=9) | st.fixed_dictionaries({"data": inner}),
    max_leaves=12,
)


@given(st.sampled_from([*yaml.safe_load(format_camchain(FISHEYE))["cam0"], "K"]), values)
def test_any_value_is_read_or_refused(parse, key, value):
    with suppress(PilotageError):
        assert np.isfinite(parse(format_camchain(FISHEYE, **{key: value})).grid_rays).all()
