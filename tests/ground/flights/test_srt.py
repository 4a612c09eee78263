from contextlib import suppress
from math import isnan, nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.ground.flights.captures import tabulate_records
from pilotage.ground.flights.srt import parse_cue, read_srt
from pilotage.onboard.errors import PilotageError

CUE = (
    "{0}\n00:00:{0:02},000 --> 00:00:{0:02},999\n<font>[focal_len: 23.80] [latitude: 1.25] "
    "[longitude: 2.5] [rel_alt: 120.5 abs_alt: 9] [gb_yaw: 135.5 gb_pitch: -50.0] </font>\n\n"
)
TEXT = CUE.format(0) + CUE.format(1)


@pytest.fixture(scope="module")
def parse(tmp_path_factory):
    path = tmp_path_factory.mktemp("srt") / "video.srt"

    def parse_text(text):
        path.write_bytes(text.encode())
        return read_srt(path)

    return parse_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "[focal_len : 240] [dzoom_ratio: 20000, delta:0] [longtitude: 7.5] "
            "[Drone: Yaw:90.0, Pitch:1.2, Roll:-0.4] ",
            {"focal_35_mm": 24, "digital_zoom": 2, "lon": 7.5, "body_yaw_deg": 90},
        ),
        (
            "DZOOM 1.500, GPS (8.25, 47.5, 18), D 49.21m, H 45.60m, H.S 3.00m/s, V.S n/a",
            {"digital_zoom": 1.5, "lat": 47.5, "lon": 8.25, "height_m": 45.6},
        ),
        (
            "GPS(W: 97.25, N: 32.5, 174.21m)\nF.PRY (1.0°, 2.0°, 30.0°), G.PRY (-60.0°, 0.0°, 31°)",
            {"lat": 32.5, "lon": -97.25, "altitude_m": 174.21, "body_yaw_deg": 30}
            | {"pitch_deg": -60, "roll_deg": 0, "yaw_deg": 31},
        ),
    ],
)
def test_each_dialect_gives_only_its_own_values(text, expected):
    values = parse_cue(nan, text)._asdict()
    assert {name: value for name, value in values.items() if not isnan(value)} == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gimbal_rio_quinta.SRT", (-22.905139, -43.220618, 100.224, -72.1, -135.3, 24)),
        ("p4_rtk.SRT", (-34.237922, -58.851745, 85.8, -24.4, 110.4, nan)),
        ("matrice_300.srt", (36.6146, -6.112, 0.3, nan, nan, nan)),
        ("m2zoom.SRT", (31.452012, 74.398751, nan, nan, nan, 24)),
        ("mavic_mini.SRT", (48.0771, -121.7458, 200.7, nan, nan, nan)),
        ("old_format.SRT", (-20.2533, 149.0251, 1.9, nan, nan, nan)),
        ("broken_incomplete.SRT", (-34.7383, -58.4563, 20.1, nan, nan, nan)),
    ],
)
def test_real_subtitles_are_parsed(data_directory, name, expected):
    record = read_srt(data_directory / "telemetry" / "srt" / name)[0]
    names = "lat", "lon", "height_m", "pitch_deg", "yaw_deg", "focal_35_mm"
    assert [getattr(record, name) for name in names] == pytest.approx(expected, nan_ok=True)


def test_file_saved_by_an_editor_is_parsed(parse):
    edited = "\ufeff" + TEXT.replace(",000", ".000").replace("\n", " \r\n")
    assert np.array_equal(parse(edited), parse(TEXT), equal_nan=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "turn on video subtitles"),
        ("1\n00:00:00,000 --> 00:00:01,000\n[iso : 100] \n", "without a position or a height"),
        ("-->" * 500_001, "limit of 500,000 cues"),
    ],
    ids=["empty", "exposure only", "oversize"],
)
def test_refusal_names_the_cause(parse, text, message):
    with pytest.raises(PilotageError, match=message):
        parse(text)


@given(st.integers(0, len(TEXT)))
def test_truncation_never_gives_part_of_a_number(parse, length):
    with suppress(PilotageError):
        for record in parse(TEXT[:length]):
            for value, expected in zip(record, parse(TEXT)[int(record.time_s)], strict=True):
                assert isnan(value) or value == expected


@given(st.integers(0, len(TEXT)), st.text("09.-:[]() \n", max_size=8))
def test_any_insertion_gives_values_in_range(parse, index, patch):
    columns = tabulate_records(parse(TEXT[:index] + patch + TEXT[index:]))
    for name, limit in (("lat", 90), ("height_m", 10_000), ("pitch_deg", 180)):
        assert not (np.abs(columns[name]) > limit).any()
