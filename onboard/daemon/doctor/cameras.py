"""Other MAVLink cameras on the vehicle, which can collide with ours or hide its video."""

import time
from collections.abc import Iterator, Mapping, Set
from contextlib import closing

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.daemon.doctor.finding import Finding
from pilotage.onboard.formats.settings import MavlinkSettings
from pilotage.onboard.mavlink.link import Link
from pilotage.onboard.utils.timers import Timers

_LISTEN_S = 2.5
_REQUEST_INTERVAL_S = 0.5
_CAMERA_IDS = range(mavlink.MAV_COMP_ID_CAMERA, mavlink.MAV_COMP_ID_CAMERA6 + 1)
# ArduPilot looks for the MAVLink camera of each of these parameters at a fixed component id.
_COMPONENT_IDS = {"CAM1_TYPE": mavlink.MAV_COMP_ID_CAMERA, "CAM2_TYPE": mavlink.MAV_COMP_ID_CAMERA2}
_MAVLINK_CAMERA_TYPE = 6


def check_other_cameras(settings: MavlinkSettings) -> Iterator[Finding]:
    component_ids, camera_types, timers = set(), dict[str, float](), Timers()
    # Not a camera's heartbeat, which ArduPilot would adopt.
    heartbeat = mavlink.MAVLink_heartbeat_message(
        mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, 0, 3
    )
    with closing(Link(settings)) as link:
        deadline_s = time.monotonic() + _LISTEN_S
        while (now_s := time.monotonic()) < deadline_s:
            if timers.mark_if_due("request", _REQUEST_INTERVAL_S, now_s):
                link.send(heartbeat)
                if autopilot := link.autopilot:
                    for name in _COMPONENT_IDS.keys() - camera_types.keys():
                        request = mavlink.MAVLink_param_request_read_message
                        link.send(request(*autopilot, name.encode(), -1))
            for message in filter(link.is_from_vehicle, link.receive(0.05)):
                if message.get_type() == "HEARTBEAT":
                    component_ids.add(message.get_srcComponent())
                elif message.get_type() == "PARAM_VALUE" and message.param_id in _COMPONENT_IDS:
                    camera_types[message.param_id] = message.param_value
    if link.autopilot:
        yield assess_other_cameras(settings.component_id, component_ids, camera_types)


def assess_other_cameras(
    own_id: int, component_ids: Set[int], camera_types: Mapping[str, float]
) -> Finding:
    """`component_ids` sent heartbeats from the vehicle; `camera_types` are its CAMn_TYPE values."""
    reserved_ids = {
        _COMPONENT_IDS[name]: name
        for name, value in camera_types.items()
        if value == _MAVLINK_CAMERA_TYPE
    }
    free_ids = set(_CAMERA_IDS) - component_ids - reserved_ids.keys()
    free_id = max(free_ids, default=mavlink.MAV_COMP_ID_ONBOARD_COMPUTER)
    remedy = f"stop the service if it runs; else set mavlink.component_id to {free_id}"
    if own_id in component_ids:
        return Finding("other cameras", f"another component has the id {own_id}", remedy)
    if own_id in reserved_ids:
        detail = f"{reserved_ids[own_id]} makes the autopilot control component {own_id}"
        return Finding("other cameras", detail, f"set mavlink.component_id to {free_id}")
    others = [f"component {number}" for number in sorted(component_ids & set(_CAMERA_IDS))]
    others += [f"{name}={value:g}" for name, value in sorted(camera_types.items()) if value]
    if not others:
        return Finding("other cameras", "none")
    remedy = (
        "QGroundControl plays the first camera that answers: select Pilotage in its camera menu"
    )
    return Finding("other cameras", ", ".join(others), remedy, is_fatal=False)
