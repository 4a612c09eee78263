"""Mission files, and the routes that they give."""

import json
import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from site_inputs import FRAME, MARKER, make_item

from pilotage.ground.sites.plan import parse_plan
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.geometry.raster import Grid, Raster

HOME = [*MARKER, 30]
EAST, NORTH = (list(FRAME.to_lat_lon(point)) for point in ([100, 0], [0, 200]))
ITEMS = [
    make_item(22, 0, 0, 50),
    make_item(178, 1, 8, -1, 0, 5, 5, 0, frame=2),
    make_item(16, *EAST, 60),
    make_item(195, 10, 10, 0),  # a region of interest is not flown to
    make_item(16, *NORTH, 100, frame=0),
    make_item(20, frame=2),
]
EXPECTED = [[0, 0, 0], [0, 0, 50], [100, 0, 60], [0, 200, 70], [0, 0, 70], [0, 0, 0]]


def format_plan(items, home=HOME):
    return json.dumps({"mission": {"plannedHomePosition": home, "items": items}})


def format_waypoints(items, separator="\t"):
    rows = [
        separator.join(map(str, [index, 0, item["frame"], item["command"], *item["params"], 1]))
        for index, item in enumerate([make_item(16, *HOME, frame=0), *items])
    ]
    return "\n".join(["QGC WPL 110", *rows]) + "\n"


def compute_points(text, elevation=None):
    return parse_plan(text, "m").to_local(FRAME, elevation).round(1).tolist()


@pytest.mark.parametrize(
    "text",
    [
        format_plan(ITEMS),
        format_plan([ITEMS[0], {"TransectStyleComplexItem": {"Items": ITEMS[1:5]}}, ITEMS[5]]),
        format_waypoints(ITEMS),
        format_waypoints(ITEMS, "  ") + "\n# end\n",
        format_waypoints(ITEMS, ","),
        format_waypoints(ITEMS, ", "),
        format_waypoints(ITEMS).replace(".", ","),
        format_waypoints(ITEMS, ";").replace(".", ","),
    ],
    ids=range(8),
)
def test_each_form_gives_the_same_route(text):
    assert compute_points(text) == EXPECTED
    waypoints = parse_plan(text, "m").waypoints
    assert [w.kind.name for w in waypoints[1:]] == ["TAKEOFF", *["CRUISE"] * 3, "LAND"]
    assert [w.speed_m_s for w in waypoints[1:3]] == [None, 8]


def test_terrain_frame_follows_the_elevation():
    slope = Raster(Grid(-505, 505, 10), np.tile(np.arange(101.0), (101, 1)))  # 10% up eastwards
    text = format_plan([make_item(16, *EAST, 40, frame=10)])
    assert compute_points(text, slope) == [[0, 0, 0], [0, 0, 40], [100, 0, 50]]


def test_jump_adds_its_leg_once():
    items = [make_item(16, *EAST, 50), make_item(16, *NORTH, 50), make_item(177, 1, -1, *[0] * 5)]
    points = [point[:2] for point in compute_points(format_waypoints(items))[2:]]
    assert points == [[100, 0], [0, 200], [100, 0], [0, 200]]


def test_loiter_turns_fly_the_circle():
    points = np.array(compute_points(format_plan([make_item(18, 1, 0, 80, 0, *EAST, 50)]))[2:])
    assert np.linalg.norm(points[:, :2] - [100, 0], axis=1) == pytest.approx([80] * 13, abs=0.1)


def test_landing_pattern_and_structure_scan_expand_to_waypoints():
    scan = {"complexItemType": "StructureScan", "polygon": [EAST, NORTH], "ScanBottomAlt": 10}
    landing = {"landingApproachCoordinate": [*NORTH, 40], "landCoordinate": [*EAST, 0]}
    text = format_plan([scan | {"StructureHeight": 40, "Layers": 2}, landing])
    assert [point[2] for point in compute_points(text)] == [0, 20, 20, 20, 20, 40, 40, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "neither a QGroundControl plan"),
        ('{"mission": ', "not valid JSON"),
        ('{"a":' * 5000 + "1" + "}" * 5000, "nested over the limit"),
        ('{"fileType": "Plan"}', "lacks 'mission'"),
        (format_plan([]), "no waypoint"),
        (format_plan([make_item(16, 91, 0, 50)]), "item 1: 91, 0 is not a latitude"),
        (format_plan([make_item(16, 1, 1, 50, frame=1)]), "not a global coordinate frame"),
        (format_plan([{"complexItemType": "spiral"}]), "unknown type 'spiral'"),
        (format_plan([make_item(177, 9, 1, *[0] * 5)]), "no item 9 to jump to"),
        (format_plan([make_item(16, *EAST, 50, frame=0)], []), "no home altitude"),
        (format_waypoints(ITEMS).replace("\t50\t", "\tx\t"), "line 3: expected 12 numbers"),
        (format_waypoints([]) + "\n" * 300_000, "over the limit"),
    ],
    ids=range(12),
)
def test_bad_plan_names_the_cause(text, cause):
    with pytest.raises(PilotageError, match=cause):
        compute_points(text)


@given(
    st.lists(
        st.tuples(st.floats(-80, 80), st.floats(1, 180), st.floats(1, 5000)), min_size=1, max_size=6
    )
)
def test_waypoints_round_trip_in_both_formats(points):
    items = [make_item(16, *point) for point in [(*EAST, 5), *points]]
    for text in (format_plan(items), format_waypoints(items)):
        waypoints = parse_plan(text, "m").waypoints[3:]
        assert [(*w.position, w.altitude_m) for w in waypoints] == points


ANY_ITEM = st.builds(
    lambda command, parameters, frame: make_item(command, *parameters, frame=frame),
    st.sampled_from([16, 17, 18, 20, 21, 22, 31, 84, 85, 177, 178, 206]),
    st.lists(st.floats() | st.integers(-2, 5), min_size=7, max_size=7),
    st.integers(0, 11),
)


@given(st.lists(ANY_ITEM, max_size=6), st.sampled_from([format_plan, format_waypoints]))
def test_any_items_are_read_or_refused(items, format_items):
    with suppress(PilotageError):
        mission = parse_plan(format_items(items), "m")
        assert (np.abs(mission.lat_lon) <= [90, 180]).all()
        assert all(math.isfinite(waypoint.altitude_m) for waypoint in mission.waypoints)
