"""MPEG-TS with KLV, demultiplexed by FFmpeg and parsed by klvdata."""

import io
import socket
import time
from contextlib import closing, suppress
from dataclasses import replace
from types import SimpleNamespace

import av
import klvdata
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from klvdata.common import packet_checksum
from samples import CAMERA, make_camera_state, make_result, make_site, make_tag, stamp_result

from pilotage.onboard.formats.settings import MpegtsSettings
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.result import Result
from pilotage.onboard.sinks.protocol import SinkContext
from pilotage.onboard.sinks.video import mpegts
from pilotage.onboard.sinks.video.klv import pack_local_set, unpack_timestamp


@pytest.fixture(scope="module")
def level_site(tmp_path_factory):
    return make_site(tmp_path_factory.mktemp("level"))


def parse_packet(packet):
    assert packet_checksum(packet) == packet[-2:]
    (local_set,) = klvdata.StreamParser(packet)
    return {key[0]: getattr(item.value, "value", None) for key, item in local_set.items.items()}


def demultiplex(source):
    with av.open(source) as container:
        images, packets = {}, {}
        for packet in container.demux():
            if packet.stream.type == "video":
                images |= {f.pts: f.to_ndarray(format="bgr24") for f in packet.decode()}
            elif packet.size:
                packets[packet.pts] = parse_packet(bytes(packet))
    assert list(images) == list(packets)
    return list(images.values()), list(packets.values())


@given(st.floats(-180, 180), st.floats(-90, -30), st.floats(-180, 180))
def test_klvdata_reads_the_pose(level_site, roll_deg, pitch_deg, yaw_deg):
    camera = make_camera_state(level_site, attitude=(roll_deg, pitch_deg, yaw_deg))
    packet = pack_local_set(camera, 1.8e9)
    items, aim = parse_packet(packet), camera.aim_point
    assert items[2].timestamp() == unpack_timestamp(packet) == 1.8e9
    expected = camera.lat, camera.lon, aim.lat, aim.lon
    assert [items[tag] for tag in (13, 14, 23, 24)] == pytest.approx(expected, abs=1e-7)
    expected = 500, 400, 70, camera.vfov_deg, aim.range_m
    assert [items[tag] for tag in (15, 25, 16, 17, 21)] == pytest.approx(expected, abs=0.16)
    platform, sensor = Attitude(items[7], items[6], items[5]), (items[20], items[19], items[18])
    assert platform.compose(Attitude(*sensor)).optical_to_world == pytest.approx(
        camera.attitude.optical_to_world, abs=1e-3
    )


def test_unknown_values_are_omitted(level_site):
    assert set(parse_packet(pack_local_set(None, 0))) == {1, 2, 10, 65}
    camera = replace(make_camera_state(level_site), amsl_m=None)
    assert not {15, 25} & set(parse_packet(pack_local_set(camera, 0)))


@given(st.integers(0, 30), st.binary(max_size=20))
def test_a_damaged_packet_raises_nothing(length, tail):
    timestamp = unpack_timestamp(pack_local_set(None, 5)[:length] + tail)
    assert timestamp is None or length >= 16


@pytest.mark.parametrize("has_overlay", [True, False])
def test_each_streamed_frame_has_its_own_pose(level_site, has_overlay):
    stream = b""
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.setblocking(False)
        url = f"udp://127.0.0.1:{receiver.getsockname()[1]}"
        settings = SimpleNamespace(mpegts=MpegtsSettings(url=url, overlay=has_overlay, max_fps=5))
        sink = mpegts.create_sink(SinkContext(settings, level_site, CAMERA, pytest.fail))
        start_s = round(time.monotonic())
        with closing(sink):
            for index in range(16):
                camera = make_camera_state(level_site, (0, 0, 100 + index))
                result = make_result(start_s + index / 16, camera=camera, tags=[make_tag("a")])
                sink.write(stamp_result(result, np.full((360, 640, 3), 10 * index, np.uint8)))
        with suppress(BlockingIOError):
            while True:
                stream += receiver.recv(2048)
    images, packets = demultiplex(io.BytesIO(stream))
    assert 5 <= len(images) <= 6
    for image, items in zip(images, packets, strict=True):
        assert image[20, 20].mean() == pytest.approx(10 * (items[15] - 500), abs=5)
        assert (np.ptp(image) > 50) == has_overlay
    assert packets[0][2].timestamp() == pytest.approx(time.time(), abs=600)


def test_replay_writes_klv_to_a_ts_file(run_command, flight, site, tmp_path):
    out, video = tmp_path / "results.jsonl", tmp_path / "video.TS"
    run_command(
        "replay", flight.directory, "--site", site.directory, "--out", out, "--video", video
    )
    cameras = [Result.from_json(line).camera for line in out.read_text().splitlines()]
    _, packets = demultiplex(str(video))
    assert [items[13] for items in packets] == pytest.approx([c.lat for c in cameras], abs=1e-7)
