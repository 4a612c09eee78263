"""Checks of the link to the autopilot. They request telemetry and change nothing else."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.aiding.adapters import create_adapter
from pilotage.onboard.aiding.adapters.protocol import AutopilotAdapter
from pilotage.onboard.aiding.launch_point import find_launch_point_fault
from pilotage.onboard.aiding.parameters import ParameterValidator
from pilotage.onboard.daemon.doctor.finding import Finding
from pilotage.onboard.formats.settings import AidingSettings, Settings
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.mavlink.camera_protocol import make_heartbeat
from pilotage.onboard.mavlink.link import Link, make_stream_request
from pilotage.onboard.mavlink.telemetry import PERIPHERAL_MESSAGES, Telemetry
from pilotage.onboard.mavlink.transport import PortTransport
from pilotage.onboard.utils.timers import Timers

_DISCOVERY_TIMEOUT_S, _LISTEN_DURATION_S = 4.0, 3.0
_MAX_PROJECTED_DISTANCE_KM = 100


def check_autopilot(settings: Settings, site: Site | None) -> Iterator[Finding]:
    port = PortTransport(settings.mavlink.url, settings.mavlink.baud)
    with closing(Link(settings.mavlink, port)) as link:
        telemetry = Telemetry(settings.camera.mount, settings.camera.gimbal_id)
        timers, has_mavlink = Timers(), False
        deadline_s = time.monotonic() + _DISCOVERY_TIMEOUT_S
        while not link.autopilot and (now_s := time.monotonic()) < deadline_s:
            if timers.mark_if_due("heartbeat", 0.5, now_s):
                link.send(make_heartbeat())
            for message in link.receive(0.05):
                has_mavlink |= message.get_type() != "BAD_DATA"
                if link.is_from_autopilot(message):
                    telemetry.receive(message, now_s)
        if link.autopilot is None:
            yield _diagnose_missing_autopilot(link, port.error_text, has_mavlink, settings)
        else:
            yield from _check_streams(link, telemetry, settings, site)


def _diagnose_missing_autopilot(
    link: Link, port_error: str, has_mavlink: bool, settings: Settings
) -> Finding:
    if link.conflict:
        return Finding("MAVLink", "several vehicles on the link", link.conflict)
    if has_mavlink:
        return Finding("MAVLink", "MAVLink, but not from the autopilot", "check mavlink.system_id")
    if link.received_bytes:
        signing = ", and the signing key" if settings.mavlink.signing_key_file else ""
        remedy = f"match mavlink.baud to SERIALn_BAUD; check the protocol and wiring{signing}"
        return Finding("MAVLink", f"garbage: {link.received_bytes} bytes and no MAVLink", remedy)
    if port_error:
        return Finding("MAVLink", port_error, "check mavlink.url, the cable and the dialout group")
    remedy = "check that TX goes to RX, that SERIALn_PROTOCOL=2 and that the autopilot is on"
    return Finding("MAVLink", "silence", remedy)


def _check_streams(
    link: Link, telemetry: Telemetry, settings: Settings, site: Site | None
) -> Iterator[Finding]:
    autopilot = link.autopilot
    assert autopilot
    aiding = settings.aiding if settings.aiding and settings.aiding.enabled else None
    adapter = create_adapter(telemetry.vehicle.heartbeat)
    validator = ParameterValidator(adapter) if aiding and adapter else None
    message_counts, has_ground_station = Counter[str](), False
    started_s = time.monotonic()
    for name, rate_hz in telemetry.rates_hz.items():
        link.send(make_stream_request(autopilot, name, rate_hz))
    while (now_s := time.monotonic()) < started_s + _LISTEN_DURATION_S or (
        validator and validator.list_faults(now_s) is None
    ):
        for request in validator.make_requests(autopilot, now_s) if validator else []:
            link.send(request)
        for message in link.receive(0.05):
            is_peripheral = message.get_type() in PERIPHERAL_MESSAGES
            if link.is_from_autopilot(message) or (is_peripheral and link.is_from_vehicle(message)):
                message_counts[message.get_type()] += 1
                telemetry.receive(message, time.monotonic())
                if validator:
                    validator.receive(message, now_s)
            elif message.get_type() == "HEARTBEAT":
                has_ground_station |= message.type == mavlink.MAV_TYPE_GCS
        if link.conflict:
            yield _diagnose_missing_autopilot(link, "", True, settings)
            return

    yield Finding("MAVLink", f"autopilot {autopilot[0]} on {settings.mavlink.url}")
    for name, expected_hz in telemetry.rates_hz.items():
        actual_hz = message_counts[name] / (now_s - started_s)
        is_slow = actual_hz < expected_hz / 2
        remedy = "raise the baud rate, and keep other clients off this port" if is_slow else None
        yield Finding("message rate", f"{name} at {actual_hz:.0f} Hz of {expected_hz}", remedy)
    if telemetry.warning:
        yield Finding("gimbal", "the first one is used", telemetry.warning, is_fatal=False)
    if aiding is None:
        yield Finding("parameters", "aiding is off, so none is needed")
    elif adapter and validator:
        yield from check_aiding(adapter, validator, aiding, site)
    else:
        remedy = "set aiding.enabled to false; aiding needs ArduCopter, ArduPlane or PX4"
        yield Finding("parameters", "this autopilot has no adapter and only gets reports", remedy)
    if site:
        yield _check_coverage(site, telemetry.vehicle.gps)
    remedy = "connect it, and leave forwarding on (SERIALn_OPTIONS; on PX4, MAV_n_FORWARD)"
    if has_ground_station:
        yield Finding("ground station", "heard")
    else:
        yield Finding("ground station", "not heard", remedy, is_fatal=False)


def check_aiding(
    adapter: AutopilotAdapter,
    validator: ParameterValidator,
    aiding: AidingSettings,
    site: Site | None,
) -> Iterator[Finding]:
    """`validator` must have received its replies."""
    parameters, point = validator.configuration.parameters, aiding.launch_point
    without_gps = point is not None and adapter.can_launch_without_gps
    faults = (validator.list_faults(math.inf) or []) + adapter.list_arming_faults(
        parameters, without_gps
    )
    if faults:
        remedy = f"set these, or load launch/{adapter.parameter_file}, reboot and load it again"
        yield Finding("parameters", "; ".join(faults), remedy)
    else:
        yield Finding("parameters", f"right for aiding on {adapter.name}")
    for advisory in adapter.list_advisories(parameters, without_gps):
        yield Finding("autopilot", adapter.name, advisory, is_fatal=False)
    if point and not without_gps:
        detail = f"{adapter.name} needs GPS to take off"
        yield Finding("launch point", detail, "remove aiding.launch_point")
    elif point and site:
        fault = find_launch_point_fault(site, *point[:2])
        remedy = "correct aiding.launch_point: latitude first, in decimal degrees"
        yield Finding("launch point", fault or "on the site", remedy if fault else None)


def _check_coverage(site: Site, gps: LatLon | None) -> Finding:
    if site.map is None:
        remedy = "build it with --map to get fixes"
        return Finding("coverage", "the site has no map", remedy, is_fatal=False)
    if gps is None:
        detail = "unknown without a GPS fix"
        return Finding("coverage", detail, "check again outdoors", is_fatal=False)
    position = site.frame.to_local(gps)
    distance_km = math.hypot(*position) / 1000
    if distance_km < _MAX_PROJECTED_DISTANCE_KM and site.map.covers(position):
        return Finding("coverage", "the aircraft is on the map")
    detail = f"off the map, {distance_km:.1f} km from its middle"
    return Finding("coverage", detail, "build a site of this place")
