"""Flights recorded at the input of the scoring, so that variants of it need no new replay."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.common import SCRATCH
from pilotage.ground.evaluation.datasets import FLIGHT_LABELS
from pilotage.ground.evaluation.labels import Label, read_labels
from pilotage.ground.evaluation.scoring_recorder import ScoringInput, ScoringRecorder
from pilotage.ground.importers.buildings import read_buildings
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.formats.flight import Flight
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.identification.fusion import Fusion
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.observation import Observation, TelemetrySample
from pilotage.onboard.pipeline import Pipeline
from pilotage.onboard.result import Result
from pilotage.simulator.aircraft import Aircraft

LabelledObservations = Iterable[tuple[Observation, list[Label] | None]]


@dataclass(frozen=True)
class RecordedFrame:
    sensors: TelemetrySample
    arguments: ScoringInput | None  # None without a pose, or between two detections
    result: Result
    labels: list[Label] | None


def read_labelled_flight(flight: Flight) -> LabelledObservations:
    labels = read_labels(flight.directory / FLIGHT_LABELS)
    return ((observation, labels.get(observation.name)) for observation in flight)


def render_labelled_flight(aircraft: Aircraft, seconds: float, fps: float) -> LabelledObservations:
    for time_s in (np.arange(seconds * fps) / fps).tolist():
        yield (
            Observation("", aircraft.capture_frame(time_s), aircraft.sample_telemetry(time_s)),
            aircraft.compute_labels(time_s),
        )


def record_frames(
    observations: LabelledObservations, site: Site, camera: Camera
) -> Iterator[RecordedFrame]:
    recorder = ScoringRecorder(Fusion)
    pipeline = Pipeline(site, camera, Runtime(), recorder.create_scoring)
    for observation, labels in observations:
        result, arguments = pipeline.process(observation), None
        if (call := recorder.pop_call()) and call.arguments.pyramid:
            reduced = ImagePyramid(call.arguments.pyramid.get_level(320), camera)
            arguments = call.arguments._replace(pyramid=reduced)
        yield RecordedFrame(observation.sensors, arguments, result, labels)


def mark_unlisted(labels: Sequence[Label], listed_ids: set[str]) -> list[Label]:
    """An unlisted building cannot be named, but another name on its box is still wrong."""
    return [
        replace(label, is_scored=label.is_scored and label.building_id in listed_ids)
        for label in labels
    ]


def write_points(
    outlines: Path, unlisted_share: float = 0.0, displacement_m: float = 0.0, seed: int = 0
) -> Path:
    """Write the buildings as bare points, each moved by `displacement_m` in a random direction."""
    rng, buildings = np.random.default_rng(seed), read_buildings(outlines)
    listed = rng.permutation(len(buildings))[: round(len(buildings) * (1 - unlisted_share))]
    features = []
    for building in (buildings[index] for index in sorted(listed)):
        frame = LocalFrame(LatLon(*building.lat_lon.mean(axis=0).tolist()))
        angle = rng.uniform(0, 2 * np.pi)
        lat, lon = frame.to_lat_lon(displacement_m * np.array([np.sin(angle), np.cos(angle)]))
        features.append(
            {
                "type": "Feature",
                "properties": {"id": building.id, "name": building.name},
                "geometry": {"type": "Point", "coordinates": [lon, lat]},
            }
        )
    path = Path(tempfile.mkdtemp(dir=SCRATCH)) / "points.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path
