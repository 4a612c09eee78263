"""Each log format, from the same flight."""

import math
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from network import make_heartbeat, pack_message
from pymavlink.DFReader import DFReader_binary
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.ground.flights.logs import dataflash
from pilotage.ground.flights.logs.flight_log import remove_gps_latency
from pilotage.ground.flights.logs.reading import read_flight_log
from pilotage.ground.flights.overrides import ReplayOverrides
from pilotage.ground.flights.track import Track
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.settings import Mount
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Attitude
from pilotage.simulator.log_writers import LoggedState, write_dataflash_log, write_ulog

GPS_LOSS_S = 4


def make_state(time_s):
    position = LatLon(-33.5 + 1e-4 * time_s, 151.25) if time_s < GPS_LOSS_S else None
    body = Attitude(5, -8, 170 + 5 * time_s)
    return LoggedState(time_s, body, 50 + time_s, position, Attitude(0, -60, 20))


STATES = [make_state(tick / 10) for tick in range(80)]


def make_messages(state):
    boot_ms, height_mm = round(60_000 + 1000 * state.time_s), round(1000 * state.height_m)
    angles = np.radians([state.body.roll_deg, state.body.pitch_deg, state.body.yaw_deg])
    lat, lon = (round(1e7 * degrees) for degrees in state.gps or (0, 0))
    position = lat, lon, 584_000 + height_mm
    return [
        make_heartbeat(is_armed=state.height_m > 0),
        mavlink.MAVLink_attitude_message(boot_ms, *angles, 0, 0, 0),
        mavlink.MAVLink_global_position_int_message(boot_ms, *position, height_mm, 0, 0, 0, 0),
        mavlink.MAVLink_gps_raw_int_message(1000 * boot_ms, 3 * bool(lat), *position, *[0] * 5),
        mavlink.MAVLink_vibration_message(*[0] * 7),
    ]


def make_gimbal_message(device_id, pitch_deg):
    half = math.radians(pitch_deg) / 2
    flags = mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_EARTH_FRAME
    return mavlink.MAVLink_gimbal_device_attitude_status_message(
        0, 0, 0, flags, [math.cos(half), 0, math.sin(half), 0], 0, 0, 0, 0, 0, 0, device_id
    )


def write_tlog(path, states, make_extra_packets=lambda state: []):
    with path.open("wb") as file:
        for state in states:
            timestamp = struct.pack(">Q", 17 * 10**14 + round(1e6 * state.time_s))
            packets = [*make_extra_packets(state), *map(pack_message, make_messages(state))]
            file.write(b"".join(timestamp + packet for packet in packets))


WRITERS = {"bin": write_dataflash_log, "ulg": write_ulog, "tlog": write_tlog}
each_format = pytest.mark.parametrize("suffix", WRITERS)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("logs")
    for suffix, write in WRITERS.items():
        write(directory / suffix, STATES)
    return {suffix: directory / suffix for suffix in WRITERS}


def read_sample(path, time_s, kind="fixed", **overrides):
    flight_log = read_flight_log(path, ReplayOverrides(**overrides))
    return flight_log.sample(Mount(kind=kind, pitch_deg=0), time_s - 1, np.array([1.0]))[0]


def assert_matches_state(sample, time_s):
    state = make_state(time_s)
    assert sample.attitude.optical_to_world == pytest.approx(state.body.optical_to_world, abs=1e-3)
    assert (sample.height_m, sample.takeoff_amsl_m) == pytest.approx(
        (state.height_m, 584), abs=0.02
    )
    assert sample.gps == (state.gps and pytest.approx(state.gps, abs=5e-7))


@each_format
def test_samples_are_read_before_and_after_gps_loss(paths, suffix):
    for time_s in (1.33, 2.05, 6.77):
        assert_matches_state(read_sample(paths[suffix], time_s), time_s)
    assert read_sample(paths[suffix], 9) is None
    attitude = read_sample(paths[suffix], 1, "stabilised").attitude
    assert list(vars(attitude).values())[:3] == pytest.approx([0, 0, 175], abs=1e-3)


@each_format
def test_truncated_log_keeps_its_start(paths, suffix, tmp_path):
    content = paths[suffix].read_bytes()
    (tmp_path / "log").write_bytes(content[: len(content) // 2 + 1])
    assert_matches_state(read_sample(tmp_path / "log", 2.5), 2.5)


@pytest.mark.parametrize("suffix", ["bin", "tlog"])
def test_reading_resumes_after_a_damaged_block(paths, suffix, tmp_path):
    content, garbage = paths[suffix].read_bytes(), np.random.default_rng(0).bytes(700)
    (tmp_path / "log").write_bytes(content[:3000] + garbage + content[3500:])
    assert_matches_state(read_sample(tmp_path / "log", 6.5), 6.5)


@each_format
@given(st.floats(0, 1), st.binary(max_size=12), st.integers(0, 300))
def test_any_damage_is_read_or_refused(paths, suffix, fraction, patch, removed_count):
    content, path = paths[suffix].read_bytes()[:3000], paths[suffix].with_name("damaged")
    index = int(fraction * len(content))
    path.write_bytes(content[:index] + patch + content[index + removed_count :])
    with suppress(PilotageError):
        sample = read_sample(path, 0.5)
        assert sample is None or abs(sample.height_m) < 10_000


def test_dataflash_agrees_with_pymavlink_across_chunks(paths, monkeypatch):
    monkeypatch.setattr(dataflash, "_CHUNK_BYTES", 777)
    flight_log, reader = (
        dataflash.read_dataflash_log(paths["bin"]),
        DFReader_binary(str(paths["bin"])),
    )
    records = list(iter(lambda: reader.recv_match(type="GPS"), None))
    expected = [(r.Lat, r.Lng) if r.Status == 3 else (np.nan, np.nan) for r in records]
    assert flight_log.gps.values == pytest.approx(np.array(expected), nan_ok=True)
    assert flight_log.start_time_utc_s == pytest.approx(records[0]._timestamp, abs=0.01)
    reader.close()


def test_ulog_with_corrupt_definitions_is_refused_without_hanging(paths, tmp_path):
    unknown_message, truncated_message = struct.pack("<Hc10x", 10, b"X"), struct.pack("<HB", 14, 0)
    header = paths["ulg"].read_bytes()[:16]
    (tmp_path / "log").write_bytes(header + unknown_message + truncated_message)
    with pytest.raises(PilotageError, match="definitions are corrupt"):
        read_sample(tmp_path / "log", 0)


def test_gps_latency_is_measured_against_the_autopilots_estimate():
    times_s = np.arange(0, 30, 0.2)

    def make_track(delay_s):
        angles = (times_s - delay_s) / 8
        return Track.from_samples(times_s, 47 + 1e-3 * np.sin(angles), 8 + 1e-3 * np.cos(angles))

    corrected = remove_gps_latency(make_track(0.17), make_track(0))
    assert corrected.times_s == pytest.approx(times_s - 0.17, abs=0.005)


def test_gimbal_attitude_is_read_or_reported_missing(paths):
    attitude = read_sample(paths["bin"], 2, "gimbal").attitude
    assert (attitude.pitch_deg, attitude.yaw_deg) == pytest.approx((-60, 20))
    with pytest.raises(PilotageError, match="no gimbal attitude"):
        read_sample(paths["ulg"], 2, "gimbal")


def test_two_gimbals_are_never_mixed(tmp_path):
    gimbal_packets = [
        pack_message(make_gimbal_message(2, -30)),
        pack_message(make_gimbal_message(1, -80)),
    ]
    write_tlog(path := tmp_path / "log", STATES, lambda _: gimbal_packets)
    assert read_sample(path, 2.05, "gimbal").attitude.pitch_deg == pytest.approx(-80)
    assert read_sample(path, 2.05, "gimbal", gimbal_id=2).attitude.pitch_deg == pytest.approx(-30)


@pytest.mark.parametrize("other_height_m", [0, 30])
def test_other_vehicles_and_components_are_ignored(tmp_path, other_height_m):
    def make_other_packets(state):
        messages = make_messages(state._replace(body=Attitude(0, 0, 0), height_m=other_height_m))
        return [pack_message(m, system=2) for m in messages] + [
            pack_message(messages[1], component=154)
        ]

    write_tlog(path := tmp_path / "log", STATES, make_other_packets)
    assert_matches_state(read_sample(path, 2.05, system_id=1), 2.05)
    if other_height_m:
        with pytest.raises(PilotageError, match="system ids 1, 2: choose with --system-id"):
            read_sample(path, 2.05)
    else:
        assert_matches_state(read_sample(path, 2.05), 2.05)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"FMT, 128, 89", r"name its \.bin"), (b"time,lat\n", r"not a \.tlog")],
)
def test_unrecognised_file_is_refused(tmp_path, content, message):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(PilotageError, match=message):
        read_sample(tmp_path / "log", 0)


def test_real_tlog_with_corrupt_packets_is_read(data_directory):
    flight_log = read_flight_log(
        data_directory / "telemetry" / "real-copter-2015.tlog", ReplayOverrides()
    )
    assert flight_log.duration_s == pytest.approx(1052, abs=1)
    assert np.nanmedian(flight_log.gps.values, axis=0) == pytest.approx(
        [-35.362, 149.165], abs=0.01
    )
