"""Naming through the pipeline, on a rendered flight."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from pilotage.ground.evaluation.labels import read_labels
from pilotage.ground.evaluation.naming_scores import NameScore
from pilotage.ground.evaluation.scoring_recorder import ScoringRecorder
from pilotage.ground.sites.build import SiteSources, build_site
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.formats.flight import read_flight
from pilotage.onboard.formats.settings import InferenceSettings
from pilotage.onboard.formats.site import open_site
from pilotage.onboard.formats.site_photos import PhotoView
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.pose import Pose
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.identification.fusion import Fusion
from pilotage.onboard.identification.identifier import Identifier
from pilotage.onboard.identification.proposals import select_input_area
from pilotage.onboard.identification.references import load_references
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.observation import Observation
from pilotage.onboard.pipeline import Pipeline
from pilotage.onboard.result import GpsState, Result, Tag, UnnamedBox
from pilotage.onboard.sinks import reference_crops
from pilotage.onboard.utils.stopwatch import Stopwatch
from pilotage.simulator.aircraft import FlightPlan
from pilotage.simulator.record import record_flight


@pytest.fixture
def unmapped_site(flight, tmp_path):
    sources = SiteSources(buildings=flight.directory / "buildings.geojson")
    return build_site(tmp_path / "site", sources, Runtime())


def make_noise(seed):
    return (
        np.random.default_rng(seed)
        .integers(0, 255, (20, 20, 3), np.uint8)
        .repeat(6, 0)
        .repeat(6, 1)
    )


def test_names_are_right_without_a_map_and_with_the_compass_reversed(flight, unmapped_site):
    pipeline, score = Pipeline(unmapped_site, flight.camera), NameScore()
    labels = read_labels(flight.directory / "boxes.coco.json")
    for observation in flight:
        sensors = replace(observation.sensors, attitude=observation.sensors.attitude.add_yaw(180))
        result = pipeline.process(replace(observation, sensors=sensors))
        if sensors.time_s >= 5:
            score.add(result.tags, labels[result.frame])
    assert score.named_share > 0.85
    assert score.wrong_share < 0.05


def test_boxes_follow_the_camera_between_two_detections(aircraft, unmapped_site):
    recorder = ScoringRecorder(Fusion)
    pipeline = Pipeline(unmapped_site, aircraft.plan.camera, scoring=recorder.create_scoring)
    frame, sensors = aircraft.capture_frame(3), aircraft.sample_telemetry(3)
    before = pipeline.process(Observation("", frame, sensors)).tags
    assert recorder.pop_call()
    tilted = replace(sensors.attitude, pitch_deg=sensors.attitude.pitch_deg + 2)
    sensors = replace(sensors, time_s=3.03, attitude=tilted)
    after = {tag.id: tag.box for tag in pipeline.process(Observation("", frame, sensors)).tags}
    assert recorder.pop_call() is None
    shifts_px = [after[tag.id][1] - tag.box[1] for tag in before if tag.id in after]
    assert np.median(shifts_px) == pytest.approx(aircraft.plan.camera.fy * np.radians(2), rel=0.2)
    pipeline.process(Observation("", frame, replace(sensors, time_s=3.1)))
    assert recorder.pop_call()


def test_video_is_named_the_same_with_and_without_a_naming_thread(town, site, tmp_path):
    record_flight(tmp_path, town, FlightPlan(), seconds=1, fps=30)
    video, labels = read_flight(tmp_path), read_labels(tmp_path / "boxes.coco.json")
    inline, threaded = (Pipeline(site, video.camera) for _ in range(2))
    with ThreadPoolExecutor(1) as executor:
        results = [threaded.process(observation, executor) for observation in video]
    assert results == list(map(inline.process, video))
    score = NameScore(0.5)
    for result in results[15:]:
        score.add(result.tags, labels[result.frame])
    assert score.named_share > 0.95


def test_boxes_ignore_a_correction_of_the_pose_between_two_detections(aircraft, unmapped_site):
    camera, sensors = aircraft.plan.camera, aircraft.sample_telemetry(3)
    identifier = Identifier(unmapped_site, camera, Runtime(), Stopwatch(), Fusion)
    pyramid = ImagePyramid(aircraft.capture_frame(3), camera)
    position = np.append(unmapped_site.frame.to_local(sensors.gps), sensors.height_m)
    logged, corrected = (
        CameraPoseEstimate.from_telemetry(
            Pose(position, sensors.attitude.add_yaw(yaw_deg)), camera, TerrainModel.from_prior()
        )
        for yaw_deg in (0, 3)
    )
    detection = identifier.identify_buildings(
        pyramid, identifier.propose_boxes(pyramid), logged, sensors
    )
    before, (after, _) = detection.tags, identifier.propagate_boxes(detection, corrected, sensors)
    assert before
    np.testing.assert_allclose([t.box for t in after], [t.box for t in before], atol=0.2)


def test_unnamed_boxes_survive_the_results_file():
    result = Result("f", 0, GpsState.GOOD, unnamed=[UnnamedBox((1.0, 2.0, 3.0, 4.0), 0.6)])
    assert Result.from_json(result.to_json()) == result


def test_every_photo_is_used_and_a_damaged_one_is_named(unmapped_site, caplog):
    def reload_references():
        return load_references(open_site(unmapped_site.directory), Runtime())

    unmapped_site.add_photo(2, PhotoView.GROUND, make_noise(0))
    first = reload_references()
    assert (set(first.pooled_embeddings), first.drone_embeddings) == ({2}, {})
    first_embedding = first.pooled_embeddings[2].copy()
    unmapped_site.add_photo(2, PhotoView.GROUND, make_noise(1))
    for seed, index in enumerate((10, 3, 3)):
        unmapped_site.add_photo(index, PhotoView.DRONE, make_noise(seed))
    (unmapped_site.directory / "photos" / "4-drone.jpg").write_bytes(b"damaged")
    second = reload_references()
    assert not np.allclose(second.pooled_embeddings[2], first_embedding, atol=1e-3)
    assert {index: len(own) for index, own in second.drone_embeddings.items()} == {3: 2, 10: 1}
    assert "4-drone.jpg" in caplog.text


def test_replay_keeps_crops_only_when_asked(run_command, flight, unmapped_site, tmp_path):
    arguments = ("replay", flight.directory, "--site", unmapped_site.directory, "--out")
    run_command(*arguments, tmp_path / "first.jsonl")
    assert not open_site(unmapped_site.directory).photos
    run_command(*arguments, tmp_path / "second.jsonl", "--keep-crops")
    assert (tmp_path / "first.jsonl").read_bytes() == (tmp_path / "second.jsonl").read_bytes()
    assert load_references(open_site(unmapped_site.directory), Runtime()).drone_embeddings


def test_the_daemon_saves_confident_whole_crops_after_landing(flight, site, tmp_path):
    copy = open_site(shutil.copytree(site.directory, tmp_path / "site"))
    settings = SimpleNamespace(inference=InferenceSettings())
    sink = reference_crops.create_sink(
        SimpleNamespace(settings=settings, site=copy, camera=flight.camera)
    )
    cases = [((100, 100, 200, 200), 0.97), ((300, 100, 400, 200), 0.7), ((0, 300, 90, 400), 0.97)]
    tags = [
        Tag(building.id, "", 0, 0, box, score, 100, 90, {"size": 0.5})
        for building, (box, score) in zip(copy.buildings, cases, strict=False)
    ]
    observation = next(iter(flight))
    stamped = StampedResult(
        Result("f", 0, GpsState.GOOD, tags=tags), observation.sensors, image=observation.frame
    )
    sink.write(stamped)
    assert not open_site(copy.directory).photos
    sink.write(replace(stamped, sensors=replace(observation.sensors, height_m=0.2)))
    assert [(p.building_index, p.view) for p in open_site(copy.directory).photos] == [(0, "drone")]


@pytest.mark.parametrize(
    ("side_share", "expected_area_px"),
    [(0.01, 512 * 288), (0.07, 512 * 288), (0.09, 384 * 224), (0.12, 288 * 160), (1, 288 * 160)],
)
def test_the_input_is_the_smallest_that_resolves_the_buildings(side_share, expected_area_px):
    assert select_input_area(side_share**2) == expected_area_px
