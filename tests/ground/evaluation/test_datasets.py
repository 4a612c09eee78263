"""Users' own labelled data_directory, in each layout, through `evaluate` and `train`."""

import re
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.ground.evaluation.datasets import read_labelled_images
from pilotage.ground.evaluation.drone_br import HFOV_DEG, PITCH_DEG, read_drone_br
from pilotage.ground.evaluation.labels import Label, read_labels, write_labels
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.inference.runtime import SHIPPED_WEIGHTS, Runtime
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.rendering.reference_photos import render_reference_photos
from pilotage.simulator.rendering.renderer import Renderer
from pilotage.simulator.scene.town import FRAME


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content) if isinstance(content, str) else cv2.imwrite(str(path), content)


def parse_percent(pattern, output):
    return float(re.search(pattern + r" ([\d.]+)%", output)[1])


@pytest.fixture(scope="module")
def drone_br(town, tmp_path_factory):
    directory, poses = tmp_path_factory.mktemp("drone-br"), []
    aircraft = Aircraft(
        town, FlightPlan(60, 12, PITCH_DEG, camera=Camera.from_hfov(960, 540, HFOV_DEG))
    )
    places = {s.id: FRAME.to_lat_lon(s.outline.mean(axis=0)) for s in town.world.structures}
    for name, time_s in (("a1", 2), ("a2", 30)):
        sensors = aircraft.sample_telemetry(time_s)
        poses.append(f"{name} {sensors.gps.lat} {sensors.gps.lon} {sensors.attitude.yaw_deg} 60")
        labels = [x for x in aircraft.compute_labels(time_s) if x.is_scored]
        labels = sorted(labels, key=lambda x: x.box[0] - x.box[2])[:6]
        lines = [
            [x.building_id, *places[x.building_id], "", "", ",".join(map(str, x.box))]
            for x in labels
        ]
        write(directory / "frame/all" / f"{name}.jpg", aircraft.capture_frame(time_s))
        write(directory / "poi" / f"{name}.txt", "\n".join("\t".join(map(str, x)) for x in lines))
        write(directory / "faster_bb" / f"{name}.txt", " ".join(map(str, [*labels[0].box, 0.9])))
    write(directory / "location.txt", "\n".join(poses))
    write(directory / "frame/LocationA/test/a2.jpg", aircraft.capture_frame(30))
    return directory


@pytest.fixture(scope="module")
def photo_collections(town, tmp_path_factory):
    directory, renderer = tmp_path_factory.mktemp("albums"), Renderer(town.world)
    for structure in town.world.structures[:5]:
        photo = render_reference_photos(renderer, structure, 128, np.random.default_rng(0))[0]
        for index, view in enumerate((photo, photo[4:, 4:])):
            write(directory / "city" / structure.id / f"{index}.jpg", view)
    return directory


def test_published_drone_br_files_are_read_completely(data_directory):
    dataset = read_drone_br(data_directory / "drone-br" / "original")
    boxes = sum(len(image.labels) for image in dataset.images)
    assert (len(dataset.images), len(dataset.buildings), boxes) == (80, 107, 585)


def test_drone_br_is_scored_by_subset(run_command, drone_br, tmp_path):
    run_command("site", "build", tmp_path / "site", "--buildings", drone_br)
    output = run_command("evaluate", drone_br, "--site", tmp_path / "site")
    assert re.search(r"all: mAP .* 12 queries\nLocationA: mAP .* 6 queries", output)
    assert parse_percent("RPN: recall", output) > 80
    assert 16 < parse_percent("own proposals: recall", output) < 50


def test_a_flight_is_scored_with_either_scoring(run_command, flight, site):
    fused, paper = (
        run_command("evaluate", flight.directory, "--site", site.directory, "--scoring", scoring)
        for scoring in ("fused", "paper")
    )
    assert parse_percent("mAP", fused) > 85 > parse_percent("mAP", paper) > 0


def test_drone_bd_is_read_from_text_and_xml(tmp_path):
    for part in ("Collected", "Dronestagram"):
        write(tmp_path / part / "img/x.jpg", np.zeros((64, 64, 3), np.uint8))
    write(tmp_path / "Collected/annotation/x.txt", "1 2 30 40 1\n\n5 6 20 30 1\n")
    edges = "<xmin>3</xmin><ymin>4</ymin><xmax>50</xmax><ymax>60</ymax>"
    write(tmp_path / "Dronestagram/annotation/x.xml", f"<a><object><b>{edges}</b></object></a>")
    found = [
        [label.box.tolist() for label in image.labels] for image in read_labelled_images(tmp_path)
    ]
    assert found == [[[1, 2, 30, 40], [5, 6, 20, 30]], [[3, 4, 50, 60]]]


def test_photo_collections_are_evaluated_by_retrieval(run_command, photo_collections):
    assert parse_percent("mAP", run_command("evaluate", photo_collections, "--albums")) > 70


def test_empty_or_unrecognised_dataset_is_refused(run_failing_command, tmp_path):
    assert "holds no boxes" in run_failing_command("evaluate", tmp_path)
    assert "a directory for each building" in run_failing_command("evaluate", tmp_path, "--albums")
    write(tmp_path / "x.json", "[1]")
    assert "not a COCO file" in run_failing_command("evaluate", tmp_path / "x.json")


@given(st.lists(st.tuples(st.text(), st.integers(0, 99), st.integers(1, 99), st.booleans())))
def test_coco_round_trips(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "boxes.json"
    labels = [Label(key, np.array([x, 2.0, x + w, 9]), is_scored) for key, x, w, is_scored in rows]
    write_labels(path, {"a.jpg": labels, "b.jpg": []}, 200, 100)
    read = read_labels(path)
    assert read["b.jpg"] == []
    assert [
        (x.building_id, x.box[0], x.box[2] - x.box[0], x.is_scored) for x in read["a.jpg"]
    ] == rows


def test_training_on_user_datasets_exports_usable_weights(
    run_command, site, drone_br, photo_collections, tmp_path, monkeypatch
):
    monkeypatch.delenv("PILOTAGE_DATA", raising=False)
    out = tmp_path / "weights"
    options = ("--out", out, "--start-from", SHIPPED_WEIGHTS, "--effort", 0.0001)
    run_command("train", "rpn", *options, "--boxes", drone_br, "--hold-out", "LocationA")
    datasets = ("--boxes", drone_br, "--site", site.directory, "--albums", photo_collections)
    run_command("train", "cvdt", *options, *datasets, "--pooling", "max")
    for name in ("rpn", "cvdt_drone"):
        assert Runtime(out).compute_digest(name) != Runtime().compute_digest(name)
    copy = shutil.copytree(site.directory, tmp_path / "site")
    output = run_command("evaluate", drone_br, "--site", copy, "--weights", out)
    assert parse_percent("RPN: recall", output) > 80
    assert parse_percent("all: mAP", output) > 50
