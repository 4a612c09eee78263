"""Cursor on Target, received by PyTAK."""

import asyncio
import socket
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace
from xml.etree import ElementTree

import pytak
import pytest
from pydantic import ValidationError
from samples import (
    CAMERA,
    SPECIAL_CHARACTER_NAMES,
    make_camera_state,
    make_result,
    make_site,
    make_tag,
    stamp_result,
)

from pilotage.onboard.formats.settings import CotSettings
from pilotage.onboard.geolocation.camera_state import Mark
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.result import GpsState
from pilotage.onboard.sinks import cursor_on_target
from pilotage.onboard.sinks.protocol import SinkContext


@pytest.fixture
def level_site(tmp_path):
    return make_site(tmp_path)


def create_sink(site, url, warn=pytest.fail, **options):
    cot = url and CotSettings(url=url, **options)
    settings = SimpleNamespace(cot=cot, mavlink=SimpleNamespace(system_id=1))
    return cursor_on_target.create_sink(SinkContext(settings, site, CAMERA, warn))


def receive_events(site, stamped_results, **options):
    """What PyTAK's receiver reads from a TCP connection."""

    async def read_events(connection):
        reader, writer = await asyncio.open_connection(sock=connection)
        worker, events = pytak.RXWorker(asyncio.Queue(), {}, reader), []
        while data := await worker.readcot():
            events.append(ElementTree.fromstring(data))
        writer.close()
        return events

    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        with closing(create_sink(site, url, **options)) as sink:
            for stamped in stamped_results:
                sink.write(stamped)
        return asyncio.run(read_events(server.accept()[0]))


def test_every_kind_of_event_is_read(level_site):
    tags = [make_tag(name, name) for name in (*SPECIAL_CHARACTER_NAMES, "bell\x07</event>")]
    camera, mark = make_camera_state(level_site), Mark(1, 0, 47.31, 8.51, 12.24)
    result = make_result(5, tags=tags, camera=camera, marks=[mark])
    events = receive_events(level_site, [stamp_result(result)], geoid_height_m=48)
    aircraft, aim, point, *buildings = events
    assert [event.get("type") for event in events[:4]] == [
        "a-f-A",
        "b-m-p-s-p-i",
        "b-m-p-s-m",
        "a-u-G",
    ]
    assert len({event.get("uid") for event in events}) == len(events)
    expected = {"lat": 47.3, "lon": 8.5, "hae": 548, "ce": 2, "le": 9_999_999}
    assert {key: float(value) for key, value in aircraft.find("point").items()} == expected
    assert float(aim.find("point").get("lat")) == pytest.approx(camera.aim_point.lat, abs=1e-7)
    assert (point.find("point").get("ce"), point.find("point").get("hae")) == ("5.0", "9999999")
    names = [building.find("detail/contact").get("callsign") for building in buildings]
    assert names == [*SPECIAL_CHARACTER_NAMES, "bell </event>"]
    start, stale = (
        datetime.strptime(aircraft.get(key), pytak.W3C_XML_DATETIME) for key in ("start", "stale")
    )
    assert (stale - start).total_seconds() == pytest.approx(10, abs=0.01)


def test_a_suspect_gps_is_never_sent_as_the_position(level_site):
    states = [GpsState.GOOD, GpsState.SUSPECT, GpsState.ABSENT]
    results = [make_result(time_s, gps=gps, fix=None) for time_s, gps in enumerate(states)]
    (event,) = receive_events(level_site, [stamp_result(r, gps=LatLon(1, 2)) for r in results])
    assert (event.get("how"), event.find("point").get("hae")) == ("m-g", "9999999")


def test_tags_are_retransmitted_after_a_server_outage(level_site):
    warnings = []
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        url = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        with closing(create_sink(level_site, url, warnings.append)) as sink:
            for time_s in range(20):
                if time_s == 10:
                    server.listen()
                result = make_result(time_s, tags=[make_tag("a", "Early")] * (time_s < 2))
                sink.write(stamp_result(result))
        with server.accept()[0] as connection:
            assert b'callsign="Early"' in connection.makefile("rb").read()
    assert warnings == ["CoT: Connection refused"]


def test_a_datagram_holds_one_event_at_the_set_rate(level_site):
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(5)
        with closing(
            create_sink(level_site, f"udp://127.0.0.1:{receiver.getsockname()[1]}")
        ) as sink:
            for index in range(6):
                result = make_result(index / 4)
                sink.write(stamp_result(replace(result, fix=replace(result.fix, lat=index))))
        points = [ElementTree.fromstring(receiver.recv(2048)).find("point") for _ in range(2)]
    assert [float(point.get("lat")) for point in points] == [0, 4]


def test_sink_is_disabled_by_default_and_requires_a_complete_url(level_site):
    assert create_sink(level_site, None) is None
    for url in ("127.0.0.1:4242", "http://host:80", "udp://host", "udp://host:0", "udp://a:1?x"):
        with pytest.raises(ValidationError, match="udp://HOST:PORT"):
            CotSettings(url=url)
