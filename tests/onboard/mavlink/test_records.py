from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_camera_state, make_result, make_site, make_tag

from pilotage.onboard.aiding.state import AidingState
from pilotage.onboard.geolocation.camera_state import Mark
from pilotage.onboard.mavlink import records
from pilotage.onboard.result import GpsState

LATITUDES, LONGITUDES = st.floats(-90, 90), st.floats(-180, 180)
ANY_TEXT = st.text(st.characters(), max_size=70)


@given(ANY_TEXT, st.text(max_size=200), LATITUDES, LONGITUDES, st.floats(0, 1e7))
def test_a_tag_record_round_trips(building_id, name, lat, lon, time_s):
    tag = replace(make_tag(building_id, name), lat=lat, lon=lon)
    payload = records.pack_tag(tag, time_s)
    record = records.unpack_record(payload)
    assert len(payload) <= records.PAYLOAD_BYTES
    assert (record.id, record.box) == (records.shorten_id(building_id), tag.box)
    assert (record.lat, record.lon) == pytest.approx((lat, lon), abs=1e-7)
    assert record.name == name or (name.startswith(record.name) and len(payload) > 124)


@given(ANY_TEXT, st.sets(ANY_TEXT, min_size=2, max_size=5))
def test_ids_with_a_common_prefix_stay_distinct(prefix, suffixes):
    ids = {prefix + suffix for suffix in suffixes} | {prefix + "?", prefix + "\ud800"}
    ids |= {records.shorten_id(building_id) for building_id in ids}
    short_ids = {records.shorten_id(building_id) for building_id in ids}
    assert len(short_ids) == len(ids)
    assert all(len(short_id.encode()) <= 48 for short_id in short_ids)


def test_records_of_release_0_1_decode_and_are_still_what_is_sent():
    tag_payload = bytes.fromhex("0101dc05000080969800002d3101cc64007800c800dc00016148616c6c")
    status_payload = bytes.fromhex("0102dc050000010131000003")
    assert records.unpack_record(tag_payload) == records.TagRecord(
        1500, "a", "Hall", 1.0, 2.0, 0.8, (100, 120, 200, 220)
    )
    assert records.unpack_record(status_payload) == records.StatusRecord(
        1500, GpsState.ABSENT, "map", 4.9, 0, AidingState.ACTIVE
    )
    assert records.pack_tag(replace(make_tag("a"), lat=1, lon=2), 1.5) == tag_payload
    assert records.pack_status(make_result(1.5), AidingState.ACTIVE) == status_payload


@given(st.integers(1, 65_535), LATITUDES, LONGITUDES, st.floats(0, 5000))
def test_a_mark_record_round_trips(number, lat, lon, radius_m):
    record = records.unpack_record(records.pack_mark(Mark(number, 2.0, lat, lon, radius_m)))
    assert (record.number, record.time_ms) == (number, 2000)
    assert (record.lat, record.lon) == pytest.approx((lat, lon), abs=1e-7)
    assert record.radius_m == pytest.approx(radius_m, abs=0.051)


def test_a_view_record_round_trips(tmp_path):
    camera = make_camera_state(make_site(tmp_path), attitude=(0, -40, 250))
    record = records.unpack_record(records.pack_view(camera, 0))
    assert (record.height_m, record.heading_deg) == (100, 250)
    assert np.array(record.footprint) == pytest.approx(np.array(camera.footprint), abs=1e-5)


@given(st.integers(0, 2), st.integers(0, 5), st.binary(max_size=126))
def test_any_payload_is_a_valid_record_or_none(version, kind, body):
    record = records.unpack_record(bytes([version, kind]) + body)
    assert record is None or (version == 1 and 1 <= kind <= 4)
    assert abs(getattr(record, "lat", 0)) <= 90
    assert abs(getattr(record, "lon", 0)) <= 180
