from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.geometry.pose import Attitude, Pose, make_yaw_rotation
from pilotage.onboard.geometry.raster import Grid, Raster
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.identification.anchors import decode_boxes, encode_boxes

attitudes = st.builds(Attitude, st.floats(-180, 180), st.floats(-90, 90), st.floats(-360, 360))
fractions = st.floats(0, 1)
a_box = st.builds(
    lambda x, y, w, h: np.array([[x, y, x + w, y + h]]),
    *[st.floats(0, 500)] * 2,
    *[st.floats(20, 300)] * 2,
)
BARREL = Camera(1280, 720, 900, 905, 650, 350, (-0.2, 0.05, 0.001, -0.002, 0.0))


@pytest.mark.parametrize(
    ("attitude", "point", "pixel"),
    [
        (Attitude(0, 0, 0), (10, 100, 100), (109.5, 49.5)),
        (Attitude(0, 0, 90), (100, 0, 110), (99.5, 39.5)),
        (Attitude(0, -45, 180), (0, -100, 0), (99.5, 49.5)),
        (Attitude(0, -90, 0), (10, 20, 0), (109.5, 29.5)),
        (Attitude(0, -90, 90), (10, 0, 0), (99.5, 39.5)),
        (Attitude(90, 0, 0), (0, 100, 90), (109.5, 49.5)),
    ],
)
def test_world_points_project_by_the_axis_conventions(attitude, point, pixel):
    pose = Pose(np.array([0, 0, 100]), attitude)
    assert Camera.from_hfov(200, 100, 90).project(
        pose.to_optical(np.array(point))
    ) == pytest.approx(pixel)


@given(attitudes)
def test_angles_survive_the_matrix_even_straight_down(attitude):
    again = Attitude.from_optical_matrix(attitude.optical_to_world)
    assert again.optical_to_world == pytest.approx(attitude.optical_to_world, abs=1e-6)


@given(attitudes, st.floats(-180, 180))
def test_a_level_body_turns_its_camera_clockwise(mount, yaw_deg):
    carried = Attitude(0, 0, yaw_deg).compose(mount).optical_to_world
    assert carried[:2] == pytest.approx(
        make_yaw_rotation(yaw_deg) @ mount.optical_to_world[:2], abs=1e-6
    )


def test_a_banked_body_swings_a_downward_camera_the_other_way():
    east, north, _ = Attitude(10, 0, 0).compose(Attitude(0, -90, 0)).optical_to_world[:, 2]
    assert (east, north) == pytest.approx((-np.sin(np.radians(10)), 0))


@given(fractions, fractions)
def test_distortion_agrees_with_opencv_and_inverts(x, y):
    pixel = np.array([[x * 1279, y * 719]])
    ray = BARREL.unproject(pixel)
    expected = cv2.projectPoints(ray, np.zeros(3), np.zeros(3), BARREL.matrix, BARREL.distortion)[0]
    assert BARREL.project(ray) == pytest.approx(pixel, abs=0.01)
    assert expected[0] == pytest.approx(pixel, abs=0.01)


@given(st.floats(1.5, 50), st.floats(0, 7), st.sampled_from([1, -1]))
def test_nothing_beside_or_behind_the_lens_folds_into_the_frame(radius, angle, depth):
    beside = [radius * np.cos(angle), radius * np.sin(angle), depth]
    assert not BARREL.contains(BARREL.project(np.array([beside, [0, 0, -1]]))).any()


@given(st.floats(-80, 80), st.floats(-180, 180), st.floats(0, 360), st.floats(0, 20_000))
def test_local_metres_are_geodesic_metres(lat, lon, bearing, distance_m):
    frame = LocalFrame(LatLon(lat, lon))
    there_lon, there_lat, _ = Geod(ellps="WGS84").fwd(lon, lat, bearing, distance_m)
    local = frame.to_local(LatLon(there_lat, there_lon))
    assert local == pytest.approx(make_yaw_rotation(bearing) @ [0, distance_m], abs=0.1)
    assert frame.to_local(frame.to_lat_lon(local)) == pytest.approx(local, abs=1e-4)


@given(*[st.integers(-12, 12)] * 2, *[st.integers(1, 9)] * 2)
def test_a_window_is_a_slice_of_the_zero_padded_raster(column, row, columns, rows):
    values = np.arange(1, 36).reshape(5, 7)
    expected = np.pad(values, 30)[30 + row :, 30 + column :][:rows, :columns]
    assert np.array_equal(
        Raster(Grid(0, 0, 1), values).read_window(column, row, columns, rows), expected
    )


def test_a_large_window_equals_a_window():
    raster = Raster(Grid(0, 0, 1), np.random.default_rng(0).integers(1, 255, (700, 9, 3)))
    assert np.array_equal(
        raster.read_large_window(-2, -30, 8, 800), raster.read_window(-2, -30, 8, 800)
    )


def test_iou_of_known_boxes():
    others = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [2, 2, 3, 3]])
    assert boxes.compute_iou(others[:1], others)[0] == pytest.approx([1, 1 / 3, 0])


@given(a_box, a_box)
def test_box_offsets_invert(target, anchor):
    assert decode_boxes(encode_boxes(target, anchor), anchor) == pytest.approx(target, abs=1e-6)


@given(st.integers(0, 1000), st.floats(50, 500))
def test_terrain_interpolates_its_nodes(seed, span_m):
    rng = np.random.default_rng(seed)
    terrain = TerrainModel.from_prior().recentre_lattice(rng.uniform(-1000, 1000, 2), span_m)
    slope = np.array([0.05, -0.02])
    terrain = replace(terrain, mean=(terrain.nodes - terrain.nodes[24]) @ slope)
    offsets = rng.uniform(-0.4, 0.4, (20, 2)) * span_m
    heights_m = terrain.compute_heights(terrain.nodes[24] + offsets)
    np.testing.assert_allclose(heights_m, offsets @ slope, atol=0.3)


@given(st.integers(0, 1000), st.floats(50, 500))
def test_terrain_variances_are_the_diagonal_of_its_covariance(seed, span_m):
    rng = np.random.default_rng(seed)
    terrain = TerrainModel.from_prior().recentre_lattice(np.zeros(2), span_m)
    terrain = replace(terrain, covariance=terrain.covariance * rng.uniform(0, 1))
    points = rng.uniform(-1, 1, (20, 2)) * span_m
    expected = np.diag(terrain.compute_covariance(points))
    np.testing.assert_allclose(terrain.compute_variances(points), expected, atol=1e-6)
