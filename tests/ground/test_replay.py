import json
import shutil
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest

from pilotage.ground.evaluation.labels import read_labels
from pilotage.ground.evaluation.naming_scores import NameScore
from pilotage.ground.evaluation.position_scores import TrackScore, get_logged_positions
from pilotage.ground.replay import replay_flight
from pilotage.ground.sites.build import SiteSources, build_site
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import read_flight
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.pipeline import Pipeline
from pilotage.onboard.result import Result


def score_names(results, flight):
    labels, names = read_labels(flight.directory / "boxes.coco.json"), NameScore()
    for result in results:
        if result.frame in labels:
            names.add(result.tags, labels[result.frame])
    return names


def test_replay_writes_results_video_and_report(run_command, flight, site, tmp_path):
    out, video, report = tmp_path / "r.jsonl", tmp_path / "v.mp4", tmp_path / "r.png"
    extras = ("--video", video, "--report", report, "--gps-off-at", 6)
    run_command("replay", flight.directory, "--site", site.directory, "--out", out, *extras)
    lines = out.read_text().splitlines()
    first = json.loads(lines[0])
    assert {"lat", "lon", "radius_m", "source"} <= set(first["fix"])
    assert {"id", "name", "lat", "lon", "box", "score"} <= set(first["tags"][0])

    results = [Result.from_json(line) for line in lines]
    assert [r.frame for r in results] == [name for name, _ in flight.rows]
    assert [r.gps for r in results] == ["good"] * 6 + ["absent"] * 6
    assert (
        TrackScore.from_results(
            results, get_logged_positions(flight, site.frame), site.frame, 6
        ).compute_share_within(6)
        == 1
    )
    names = score_names(results, flight)
    assert names.named_count > 0.85 * names.labelled_count > 20
    with av.open(str(video)) as container:
        assert [round(frame.time) for frame in container.decode(video=0)] == list(range(12))
    assert cv2.imread(str(report)).std() > 20


def test_replay_is_deterministic_and_causal(run_command, flight, site, tmp_path):
    short = shutil.copytree(flight.directory, tmp_path / "short")
    rows = (short / "frames.csv").read_text().splitlines()
    (short / "frames.csv").write_text("\n".join(rows[:7]) + "\n")
    for directory, name in ((flight.directory, "whole"), (short, "part")):
        run_command("replay", directory, "--site", site.directory, "--out", tmp_path / name)
    assert (tmp_path / "whole").read_text().splitlines()[:6] == (
        tmp_path / "part"
    ).read_text().splitlines()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b""), "not a readable image"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "not a readable image"),
        (
            lambda path: cv2.imwrite(str(path), cv2.imread(str(path))[:100]),
            "960x100, but the calibration",
        ),
    ],
)
def test_bad_frame_gives_a_one_line_error_and_keeps_old_results(
    run_failing_command, flight, site, tmp_path, damage, cause
):
    directory = shutil.copytree(flight.directory, tmp_path / "flight")
    damage(directory / "frames" / "f000001.jpg")
    (tmp_path / "out").write_text("earlier")
    line = run_failing_command(
        "replay", directory, "--site", site.directory, "--out", tmp_path / "out"
    )
    assert "f000001.jpg" in line
    assert cause in line
    assert (tmp_path / "out").read_text() == "earlier"


def test_no_input_is_overwritten(run_failing_command, flight, site, tmp_path):
    replay = ("replay", flight.directory, "--site", site.directory, "--out")
    for out in (flight.directory / "frames.csv", site.directory / "site.json"):
        assert "would be overwritten" in run_failing_command(*replay, out)
    assert "would be overwritten" in run_failing_command(
        *replay, tmp_path / "x", "--video", tmp_path / "x"
    )


def run(flight, sources, directory):
    site = build_site(directory, sources, Runtime())
    return site, [r for _, r in replay_flight(flight, Pipeline(site, flight.camera, Runtime()))]


def test_names_need_no_map(flight, tmp_path):
    _, results = run(
        flight, SiteSources(buildings=flight.directory / "buildings.geojson"), tmp_path
    )
    names = score_names(results, flight)
    assert names.named_count > 0.7 * names.labelled_count
    assert {(r.fix, r.reason) for r in results} == {(None, "the site has no map")}


def test_position_needs_no_buildings_and_takes_an_elevation_model(flight, tmp_path):
    sources = SiteSources(
        (flight.directory / "map.tif",), elevations=(flight.directory / "elevation.tif",)
    )
    site, results = run(flight.drop_gps_from(6), sources, tmp_path)
    assert (
        TrackScore.from_results(
            results, get_logged_positions(flight, site.frame), site.frame, 6
        ).compute_share_within(6)
        == 1
    )
    assert not any(r.tags for r in results)


def test_real_campus_flight_meets_the_accuracy_limits(data_directory, tmp_path):
    flight = read_flight(data_directory / "flights" / "campus")
    sources = SiteSources((flight.directory / "map.tif",), flight.directory / "buildings.geojson")
    site, results = run(flight.drop_gps_from(60), sources, tmp_path)
    track = TrackScore.from_results(
        results, get_logged_positions(flight, site.frame), site.frame, 60
    )
    assert track.is_map_fix.mean() >= 0.95
    assert track.compute_share_within(4) >= 0.5
    assert track.compute_share_within(10) >= 0.95
    assert "suspect" not in {r.gps for r in results}
    names = score_names(results, flight)
    assert names.named_count >= 0.92 * names.labelled_count


def test_a_sequence_gives_the_results_of_single_frames(flight, site):
    expected = list(map(Pipeline(site, flight.camera).process, flight))
    assert [
        result for _, result in replay_flight(flight, Pipeline(site, flight.camera))
    ] == expected


def test_large_frames_are_decoded_reduced_with_the_same_results(flight, site, tmp_path):
    directory = shutil.copytree(flight.directory, tmp_path / "flight")
    for path in (directory / "frames").iterdir():
        cv2.imwrite(str(path), cv2.resize(cv2.imread(str(path)), (2560, 1440)))
    large = read_flight(directory, flight.camera.scale_to_size(2560, 1440))
    large = replace(large, rows=large.rows[:3])
    reduced, full = (
        list(replay_flight(large, Pipeline(site, large.camera), is_full_size=is_full_size))
        for is_full_size in (False, True)
    )
    assert [frame.shape[1] for frame, _ in reduced + full] == [640] * 3 + [2560] * 3
    assert [result for _, result in reduced] == [result for _, result in full]
    assert reduced[-1][1].fix.source == "map"

    cv2.imwrite(str(directory / "frames" / large.rows[0][0]), np.zeros((360, 640, 3), np.uint8))
    with pytest.raises(PilotageError, match="is 640x360, but the calibration"):
        large.read_observation(0, 640)
