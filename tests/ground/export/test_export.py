"""`pilotage export`, read back by GDAL, gpxpy, rosbags and the MCAP project's reader."""

import csv
import json
import re
from dataclasses import replace
from datetime import datetime, timezone
from xml.etree import ElementTree

import gpxpy
import msgspec
import numpy as np
import pyogrio
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from pyogrio.raw import read as read_with_gdal
from rosbags.highlevel import AnyReader
from samples import (
    CAMERA,
    FRAME,
    SPECIAL_CHARACTER_NAMES,
    make_building,
    make_camera_state,
    make_result,
    make_site,
    make_tag,
    stamp_result,
)

from pilotage.ground.export.formats import WRITERS
from pilotage.ground.history.json_lines import decode_lines
from pilotage.onboard.formats.camera_file import write_camera
from pilotage.onboard.formats.flight import FRAMES_HEADER, format_frame_row
from pilotage.onboard.formats.site import Building
from pilotage.onboard.geolocation.camera_state import Mark
from pilotage.onboard.result import GpsState, NoFixReason

START = datetime(2027, 1, 6, 12, tzinfo=timezone.utc)
NAMES = [*SPECIAL_CHARACTER_NAMES, "bell\x07"]
L_SHAPE = np.array([[0, 0], [30, 0], [30, 5], [5, 5], [5, 30], [0, 30]]) + np.array([-15, 85])


@pytest.fixture(scope="module")
def small_site(tmp_path_factory):
    buildings = [Building("b0", NAMES[0], L_SHAPE, None), make_building("b1", 40, 100)]
    return make_site(tmp_path_factory.mktemp("site"), buildings, has_map=True)


@pytest.fixture(scope="module")
def results(small_site):
    """20 s due east at 10 m/s, looking down. GPS ends at 5 s; 10 and 11 s have no fix."""
    results = []
    for time_s in range(20):
        camera = make_camera_state(small_site, (10 * time_s, 0, 100), (0, -90, 0))
        score = 0.9 if time_s == 3 else 0.5
        tags = [make_tag(f"b{n}", name, 40 * n, score=score) for n, name in enumerate(NAMES)]
        gps = GpsState.GOOD if time_s < 5 else GpsState.ABSENT
        marks = [Mark(1, 106.5, 47.301, 8.501, 7.0)] * (7 <= time_s <= 9)
        result = make_result(100 + time_s, 10 * time_s, gps, tags=tags, camera=camera, marks=marks)
        is_lost = time_s in (10, 11)
        results.append(
            replace(result, fix=None, reason=NoFixReason.NO_MATCH) if is_lost else result
        )
    return results


def write_results(path, results):
    path.write_text("".join(result.to_json() + "\n" for result in results))
    return path


@pytest.fixture
def export(run_command, small_site, results, tmp_path):
    def run(suffix, source=None, *options):
        source = source or write_results(tmp_path / "flight.jsonl", results)
        out = tmp_path / f"out{suffix}"
        options = "--start-time", "2027-01-06T13:00:00+01:00", *options
        run.output = run_command(
            "export", source, "--site", small_site.directory, "--out", out, *options
        )
        return out

    return run


def read_features(path, layer=None):
    metadata, _, geometries, columns = read_with_gdal(path, layer=layer, datetime_as_string=True)
    return [
        dict(zip(metadata["fields"], values, strict=True))
        | {"geometry": shapely.from_wkb(geometry)}
        for geometry, *values in zip(geometries, *columns, strict=True)
    ]


def select_kind(features, kind):
    return [feature for feature in features if feature["kind"] == kind]


def test_gdal_reads_geojson(export):
    features = read_features(export(".GeoJSON"))
    buildings, tracks = select_kind(features, "building"), select_kind(features, "track")
    assert [(b["name"], b["score"]) for b in buildings] == [(name, 0.9) for name in NAMES]
    point = buildings[0]["geometry"]
    assert shapely.contains_xy(shapely.Polygon(L_SHAPE), *FRAME.to_local((point.y, point.x)))
    assert [len(track["geometry"].coords) for track in tracks] == [10, 8]
    assert (tracks[1]["times"][0], tracks[1]["heights_m"][0]) == ("2027-01-06T12:00:12.000Z", 100)
    assert tracks[1]["radii_m"][0] == 4.896
    assert [(m["name"], m["radius_m"]) for m in select_kind(features, "mark")] == [("Point 1", 7)]
    assert [e["name"] for e in select_kind(features, "event")] == ["GPS absent", "Visual fix lost"]
    (coverage,) = select_kind(features, "coverage")
    width_m, height_m = 100 * CAMERA.width / CAMERA.fx, 100 * CAMERA.height / CAMERA.fy
    assert coverage["area_m2"] == pytest.approx((190 + width_m) * height_m, rel=0.01)
    assert coverage["geometry"].is_valid


def test_gdal_reads_kml(export):
    path = export(".kml")
    assert {"Buildings", "Tracks", "Area covered"} <= set(pyogrio.list_layers(path)[:, 0])
    assert [b["Name"] for b in read_features(path, "Buildings")][:4] == SPECIAL_CHARACTER_NAMES
    assert [len(track["geometry"].coords) for track in read_features(path, "Tracks")] == [10, 8]
    root = ElementTree.parse(path)
    track = root.findall(".//{*}Track")[1]
    assert track.findtext("{*}when") == "2027-01-06T12:00:12.000Z"
    assert track.findtext("{*}coord").endswith(" 500.00")
    assert track.findtext(".//{*}SimpleArrayData[@name='radius_m']/{*}value") == "4.896"
    assert not any("<img" in element.text for element in root.findall(".//{*}description"))


def test_gdal_and_gpxpy_read_gpx(export):
    path = export(".gpx")
    gpx = gpxpy.parse(path.read_text())
    assert [point.name for point in gpx.waypoints][:4] == SPECIAL_CHARACTER_NAMES
    assert [len(segment.points) for segment in gpx.tracks[0].segments] == [10, 8]
    first = gpx.tracks[0].segments[0].points[0]
    assert (first.latitude, first.elevation, first.time) == (47.3, 500, START)
    assert read_features(path, "track_points")[0]["pilotage_radius_m"] == 4.896


def test_csv_holds_the_track_and_no_formula(export):
    path = export(".csv")
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert [row["name"] for row in rows[:3]] == [NAMES[0], "'" + NAMES[1], NAMES[2]]
    track = select_kind(rows, "track")
    assert len(track) == 18
    assert [track[0][key] for key in ("time_s", "height_m", "radius_m")] == [
        "100.0",
        "100.0",
        "4.896",
    ]


def test_rosbags_and_the_mcap_reader_decode_mcap(export):
    path = export(".mcap")
    with path.open("rb") as file:
        decoded = list(
            make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages()
        )
    fixes = [m.decoded_message for m in decoded if m.channel.topic == "/pilotage/vision/fix"]
    assert len(fixes) == 18
    assert (fixes[0].latitude, fixes[0].header.stamp.sec) == (47.3, START.timestamp())
    assert fixes[0].position_covariance[0] == pytest.approx(4)
    with AnyReader([path]) as reader:
        texts = [
            reader.deserialize(payload, connection.msgtype).data
            for connection, _, payload in reader.messages()
            if connection.topic == "/pilotage/buildings"
        ]
    assert [json.loads(text)["properties"]["name"] for text in texts] == NAMES


def test_the_report_is_self_contained_and_names_stay_text(export):
    page = export(".html", None, "--name", "Roofs & <script>").read_text()
    assert "<title>Flight report: Roofs &amp; &lt;script&gt;" in page
    assert "&lt;img src=x" in page
    assert "<img src=x" not in page
    assert "<script" not in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 1 + len(NAMES) + 1
    assert all(source.startswith("data:image/jpeg") for source in sources)
    for expected in ("0.19 km", "2.6 ha", "GPS absent", "2027-01-06 12:00:00 UTC"):
        assert expected in page


def test_a_recording_adds_its_gps_track_and_heights_to_version_1_results(export, results, tmp_path):
    directory = tmp_path / "0007"
    directory.mkdir()
    write_camera(directory / "camera.yaml", CAMERA)
    (directory / "flight.yaml").write_text("format: 1\nmount: {pitch_deg: -90}\n")
    samples = [stamp_result(result, gps=(47.3, 8.5)).sensors for result in results]
    rows = [format_frame_row("missing.jpg", sample) for sample in samples]
    (directory / "frames.csv").write_text("\n".join([FRAMES_HEADER, *rows, ""]))
    old_keys = "frame", "time_s", "gps", "fix", "reason", "tags"
    lines = [{key: json.loads(result.to_json())[key] for key in old_keys} for result in results]
    (directory / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    tracks = select_kind(read_features(export(".geojson", directory)), "track")
    assert [(t["name"], len(t["heights_m"])) for t in tracks] == [
        ("vision track", 10),
        ("gps track", 5),
        ("vision track", 8),
    ]
    assert "unknown" in export(".html", directory).read_text()


@pytest.mark.parametrize("suffix", WRITERS)
def test_truncated_file_exports_its_complete_lines(export, results, tmp_path, suffix):
    source = write_results(tmp_path / "cut.jsonl", results[:2])
    source.write_bytes(source.read_bytes()[:-50])
    assert export(suffix, source).stat().st_size
    assert "cut.jsonl: 1 line was incomplete and left out (line 2: " in export.output
    assert "1 track points, 5 buildings" in export.output


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_flight_without_any_position_exports(export, tmp_path, suffix):
    source = write_results(tmp_path / "blind.jsonl", [make_result(0, fix=None)])
    assert export(suffix, source).stat().st_size


@given(st.binary(max_size=60))
def test_corrupt_line_is_skipped(tmp_path_factory, damage):
    path = tmp_path_factory.getbasetemp() / "damaged.jsonl"
    path.write_bytes(b'{"first": 1}\n' + damage + b'\n{"last": 2}\n')
    values = [value for _, value in decode_lines(path, msgspec.json.Decoder(dict), [])]
    assert (values[0], values[-1]) == ({"first": 1}, {"last": 2})


@pytest.mark.parametrize(
    ("content", "out", "expected"),
    [
        ("", "a.kml", "holds no result"),
        ("image,time_s\n", "a.kml", "holds no result"),
        ("", "a.shp", "must end in one of .geojson"),
        ("", "frames.csv", "would be overwritten"),
    ],
)
def test_bad_input_is_refused_and_overwrites_nothing(
    run_failing_command, small_site, tmp_path, content, out, expected
):
    (source := tmp_path / "results.jsonl").write_text(content)
    (tmp_path / out).write_text("kept")
    assert expected in run_failing_command(
        "export", source, "--site", small_site.directory, "--out", tmp_path / out
    )
    assert (tmp_path / out).read_text() == "kept"
