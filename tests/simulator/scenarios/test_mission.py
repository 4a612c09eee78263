from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.ground.sites.plan import parse_plan
from pilotage.simulator.cli import create_scenario, sim
from pilotage.simulator.scenarios.mission import (
    add_manoeuvres,
    compile_items,
    convert_mission,
    plan_circuit,
)
from pilotage.simulator.scenarios.runner import describe_speed
from pilotage.simulator.scene.town import FRAME

OPTIONS = sim.make_context("sim", []).params
SCENARIO = create_scenario(
    {
        k: v
        for k, v in OPTIONS.items()
        if k not in ("connect", "binary", "defaults", "stand_in", "out")
    },
    is_attached=False,
)


@given(st.floats(200, 50_000), st.floats(0, 0.8), st.floats(15, 200), st.floats(0, 60))
def test_manoeuvres_keep_the_circuits_length_and_end_low(length_m, fraction, height_m, hover_s):
    scenario = replace(
        SCENARIO,
        name="low",
        length_m=length_m,
        fault_after_m=fraction * length_m,
        height_m=height_m,
        hover_s=hover_s,
    )
    route = add_manoeuvres(plan_circuit(scenario), scenario)
    assert route.length_m == pytest.approx(length_m)
    assert np.abs(route.positions[:, :2]).max() < 620
    assert route.positions[[0, -1], 2] == pytest.approx([height_m, min(height_m, 25)])
    assert sum(point.hold_s for point in route.points) == hover_s


def test_a_users_mission_keeps_its_heights_speeds_and_landing_point():
    plan = """QGC WPL 110
0 1 0 16 0 0 0 0 -35.363261 149.16523 584 1
1 0 3 22 0 0 0 0 0 0 40 1
2 0 3 178 1 6 -1 0 0 0 0 1
3 0 0 16 0 0 0 0 -35.362 149.16523 654 1
4 0 3 21 0 0 0 0 -35.362 149.166 0 1
"""
    items = compile_items(convert_mission(parse_plan(plan, "plan"), None), FRAME, SCENARIO)
    assert [(item.command, round(item.height_m)) for item in items[1:]] == [
        (mavlink.MAV_CMD_NAV_TAKEOFF, 40),
        (mavlink.MAV_CMD_DO_CHANGE_SPEED, 0),
        (mavlink.MAV_CMD_NAV_WAYPOINT, 70),
        (mavlink.MAV_CMD_NAV_WAYPOINT, 70),
        (mavlink.MAV_CMD_NAV_LAND, 70),
    ]
    assert items[2].parameters[1] == 6
    assert items[-1].position == pytest.approx((-35.362, 149.166), abs=1e-7)


def test_a_slow_computer_is_reported_with_its_consequence():
    assert describe_speed(SCENARIO, 0.1) == []
    assert "too slow for real time: a frame took 400 ms" in describe_speed(SCENARIO, 0.4)[0]
    assert "skipped frames" in describe_speed(replace(SCENARIO, is_real_time=True), 0.4)[0]
