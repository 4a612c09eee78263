import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import (
    CAMERA,
    FRAME,
    make_building,
    make_camera_state,
    make_result,
    make_site,
    make_tag,
)

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.geolocation.geolocator import Geolocator
from pilotage.onboard.geolocation.marker import PointMarker
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.outlines import find_interior_point
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.pipeline import Pipeline
from pilotage.onboard.result import Result

CENTRE = CAMERA.cx, CAMERA.cy


@pytest.fixture(scope="module")
def level_site(tmp_path_factory):
    return make_site(tmp_path_factory.mktemp("level"))


@pytest.fixture(scope="module")
def hilly_site(tmp_path_factory):
    return make_site(tmp_path_factory.mktemp("hills"), elevation_m=compute_hill_height)


def compute_hill_height(east_m, north_m):
    return 8 * np.sin(east_m / 60) + 0.1 * north_m


def to_local(point):
    return FRAME.to_local(LatLon(point.lat, point.lon))


def geolocate_centre(site, **pose):
    return Geolocator(site, CAMERA).geolocate(make_camera_state(site, **pose), *CENTRE)


@given(
    st.floats(-20, 20),
    st.floats(-90, -50),
    st.floats(-180, 180),
    st.floats(0, 639),
    st.floats(0, 359),
    st.floats(-0.2, 0.1),
)
def test_a_geolocated_pixel_is_on_the_terrain_and_projects_back(
    hilly_site, roll_deg, pitch_deg, yaw_deg, x, y, distortion
):
    camera = replace(CAMERA, distortion=(distortion, 0, 0, 0, 0))
    attitude, geolocator = (roll_deg, pitch_deg, yaw_deg), Geolocator(hilly_site, camera)
    state = make_camera_state(hilly_site, (10, 20, 90), attitude, camera)
    point = geolocator.geolocate(state, x, y)
    assert point.height_m == pytest.approx(compute_hill_height(*to_local(point)), abs=0.2)
    pose = Pose(np.array([10, 20, 90]), Attitude(*attitude))
    pixel = camera.project(pose.to_optical(np.append(to_local(point), point.height_m)))
    assert pixel == pytest.approx([x, y], abs=0.6)


def test_sky_and_a_missing_pose_give_none(level_site):
    geolocator = Geolocator(level_site, CAMERA)
    state = make_camera_state(level_site, attitude=(0, 0, 0))
    assert geolocator.geolocate(state, 320, 20) is geolocator.geolocate(None, 320, 300) is None
    assert state.aim_point is None
    assert geolocator.geolocate(state, 320, 300).range_m < 500
    assert make_camera_state(level_site, attitude=(0, 30, 0)).footprint == ()


@pytest.mark.parametrize("pixel", [(-3, 10), (10, 361), (float("nan"), 0)])
def test_a_pixel_outside_the_frame_is_refused(level_site, pixel):
    with pytest.raises(PilotageError, match="outside the 640x360 frame"):
        Geolocator(level_site, CAMERA).geolocate(make_camera_state(level_site), *pixel)


@pytest.mark.parametrize(
    ("north_m", "expected_north_m", "expected_height_m"),
    [(70, 70, 30), (95, 85, 15), (40, 100, 0)],
    ids=["roof", "wall", "passed over"],
)
def test_a_ray_stops_at_a_building(tmp_path, north_m, expected_north_m, expected_height_m):
    site = make_site(tmp_path, [make_building("a", 0, north_m, height_m=30)])
    point = geolocate_centre(site, is_from_map=False)
    assert (*to_local(point), point.height_m) == pytest.approx(
        (0, expected_north_m, expected_height_m), abs=0.1
    )


def test_the_ground_among_buildings_is_below_the_matched_scene(tmp_path):
    buildings = [make_building(str(east_m), east_m, 100, 40, 10) for east_m in (-40, 40)]
    point = geolocate_centre(make_site(tmp_path, buildings))
    mean_roof_m = 2 * 40**2 * 10 / (np.pi * 70**2)
    assert to_local(point) == pytest.approx([0, 100 + mean_roof_m], abs=0.1)


def test_a_vertical_ray_stops_at_a_roof(tmp_path):
    site = make_site(tmp_path, [make_building("a", 0, 0, height_m=30)])
    assert geolocate_centre(
        site, attitude=(0, -90, 0), is_from_map=False
    ).height_m == pytest.approx(30)


@pytest.mark.parametrize("is_from_map", [False, True])
@pytest.mark.parametrize(("height_m", "is_roof_hit"), [(41, True), (38, False)])
def test_the_radius_of_a_ray_that_grazes_a_roof_covers_the_roof_and_the_ground_behind(
    tmp_path, is_from_map, height_m, is_roof_hit
):
    """The ray is 39 m high at the roof's far edge, 61 m north, and reaches the ground at 100 m."""
    site = make_site(tmp_path, [make_building("a", 0, 51, height_m=height_m)])
    point = geolocate_centre(site, is_from_map=is_from_map)
    north_m = to_local(point)[1]
    assert north_m == pytest.approx(59 if is_roof_hit else 100, abs=1.1)
    assert north_m - point.radius_m <= 61
    assert north_m + point.radius_m >= 100


@pytest.mark.parametrize("pitch_deg", [-85, -45, -22])
def test_the_radius_holds_under_the_stated_errors(level_site, pitch_deg):
    errors = {"position_sd_m": 3.0, "yaw_sd_deg": 2.0, "pitch_sd_deg": 1.5}
    point = geolocate_centre(level_site, attitude=(0, pitch_deg, 0), **errors)
    east, north, yaw, pitch, height = np.random.default_rng(0).normal(size=(5, 4000))
    distance_m = (100 + 3 * height) / np.tan(np.radians(-pitch_deg + 1.5 * pitch))
    truth = np.column_stack(
        [
            3 * east + distance_m * np.sin(np.radians(2 * yaw)),
            3 * north + distance_m * np.cos(np.radians(2 * yaw)),
        ]
    )
    share = np.mean(np.linalg.norm(truth - to_local(point), axis=1) <= point.radius_m)
    assert 0.93 <= share <= 0.995


def test_the_map_offset_and_the_corrected_focal_length_are_applied(level_site):
    zoomed = replace(CAMERA, fx=2 * CAMERA.fx, fy=2 * CAMERA.fy)
    state = make_camera_state(level_site, attitude=(0, -90, 0), map_offset=np.array([10.0, 0]))
    point = Geolocator(level_site, CAMERA).geolocate(
        replace(state, focal_scale=2), 639.5, CAMERA.cy
    )
    assert to_local(point) == pytest.approx([100 * 320 / zoomed.fx - 10, 0], abs=0.05)
    assert state.hfov_deg == pytest.approx(70, abs=0.01)


def test_a_result_read_from_json_geolocates_alike(site, flight):
    pipeline = Pipeline(site, flight.camera)
    result = [pipeline.process(o) for o, _ in zip(flight, range(5), strict=False)][-1]
    assert result.tags
    assert all(0 < tag.radius_m < 200 for tag in result.tags)
    restored = Result.from_json(result.to_json())
    assert restored == result
    point = pipeline.geolocate(restored, flight.camera.cx, flight.camera.height - 1)
    assert 0 < point.range_m < result.camera.aim_point.range_m


def test_a_version_1_result_loads():
    tag = {"id": "a", "name": "A", "lat": 1, "lon": 2, "box": [0, 0, 9, 9], "score": 0.5}
    tag |= {"range_m": 9, "bearing_deg": 3, "scores": {}}
    fields = {"frame": "f", "time_s": 0, "gps": "good", "fix": None, "reason": None, "tags": [tag]}
    result = Result.from_json(json.dumps(fields))
    assert (result.camera, result.marks, result.tags[0].radius_m) == (None, [], None)


def test_a_tag_farther_away_has_a_larger_radius(level_site):
    tags = [make_tag("near", north_m=60), make_tag("far", north_m=300)]
    near, far = Geolocator(level_site, CAMERA).add_radii(make_camera_state(level_site), tags)
    assert 3 < near.radius_m < far.radius_m / 2


def test_a_mark_is_placed_by_the_frame_that_was_selected(level_site):
    marker, geolocator = PointMarker(CAMERA, FRAME), Geolocator(level_site, CAMERA)
    assert marker.mark_point(0.5, 0.5, 0) is None

    def annotate_at(time_s):
        state = make_camera_state(level_site, (20 * time_s, 0, 100))
        return marker.annotate(make_result(time_s, camera=state), geolocator)

    for time_s in (0, 0.5, 1, 1.5):
        annotate_at(time_s)
    exact, uncertain = marker.mark_point(0.5, 0.5, 0.7), marker.mark_point(0.5, 0.5, 1.6, 0.3)
    assert to_local(exact) == pytest.approx([14, 100], abs=0.05)
    assert to_local(uncertain) == pytest.approx([32, 100], abs=0.05)
    assert uncertain.radius_m > 12 > exact.radius_m
    assert marker.mark_point(0.5, 0.5, 3) is None

    result = annotate_at(1.6)
    assert result.marks[1].pixel == pytest.approx(CENTRE, abs=0.2)
    assert Result.from_json(result.to_json()) == result
    assert annotate_at(6.4).marks[0].pixel is None
    assert annotate_at(20).marks == []


def test_a_fisheye_has_a_footprint_around_the_nadir(level_site):
    camera = Camera.from_hfov(640, 360, 190, "fisheye")
    state = make_camera_state(level_site, attitude=(0, -90, 0), camera=camera)
    assert state.hfov_deg == pytest.approx(190, abs=0.5)
    assert np.abs(FRAME.to_local(np.array(state.footprint))).max() == pytest.approx(600, abs=1)


def test_the_interior_point_of_an_l_shape_is_inside():
    outline = np.array([[0, 0], [30, 0], [30, 5], [5, 5], [5, 30], [0, 30]])
    assert find_interior_point(outline).min() < 5
    assert find_interior_point(np.array([[3.0, 4.0]])).tolist() == [3, 4]
