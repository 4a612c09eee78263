"""Fit `probability.COEFFICIENTS` on simulated towns and the suburb flight, with faults added."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.common import SCRATCH, build_cached_site, read_real_flight
from benchmarks.naming_recordings import (
    LabelledObservations,
    RecordedFrame,
    read_labelled_flight,
    record_frames,
    render_labelled_flight,
    write_points,
)
from pilotage.ground.sites.build import SiteSources
from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.pose import Pose
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.fusion import Fusion
from pilotage.onboard.identification.references import load_references
from pilotage.onboard.inference.runtime import Runtime
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.scene.town import Town

_TOWNS = ((201, 120, -45), (202, 65, -20), (203, 50, -45), (204, 90, -30), (206, 80, -70))
_SECONDS = 60
_MIN_FITTED_PROBABILITY = 0.1


def _list_flights() -> Iterator[tuple[Path, LabelledObservations, Camera]]:
    suburb = read_real_flight("suburb")
    yield suburb.directory, read_labelled_flight(suburb), suburb.camera
    for seed, height_m, pitch_deg in _TOWNS:
        town, directory = Town(seed), Path(tempfile.mkdtemp(dir=SCRATCH))
        town.write_sources(directory)
        aircraft = Aircraft(town, FlightPlan(height_m, pitch_deg=pitch_deg))
        yield directory, render_labelled_flight(aircraft, _SECONDS, 1), aircraft.plan.camera


def _collect_samples(frames: list[RecordedFrame], site: Site, rng: np.random.Generator) -> Array:
    """Return rows of features, the pose's probability, and whether the tag is right."""
    references = load_references(site, Runtime())
    fusion = Fusion(Catalogue(site.buildings, references.radii_m), references)
    compass_deg, height_scale, offset_m = (
        rng.normal(0, 15),
        rng.lognormal(0, 0.1),
        rng.normal(0, 4, 2),
    )
    samples = []
    for frame in frames:
        if not frame.arguments or not frame.sensors.gps:
            continue
        arguments, sensors = frame.arguments, frame.sensors
        if not site.map:
            position = site.frame.to_local(frame.sensors.gps) + offset_m
            pose = Pose(
                np.append(position, sensors.height_m * height_scale),
                sensors.attitude.add_yaw(compass_deg),
            )
            logged = CameraPoseEstimate.from_telemetry(
                pose, arguments.pose_estimate.camera, TerrainModel.from_prior()
            )
            arguments = arguments._replace(pose_estimate=logged)
        estimates = fusion.estimate_tags(*arguments)
        evidence, labels = estimates.evidence, {x.building_id: x for x in frame.labels or []}
        features = np.column_stack([evidence.compute_features(), evidence.pose_probability])
        is_plausible = evidence.detection + evidence.projection > _MIN_FITTED_PROBABILITY
        for row in np.flatnonzero(is_plausible & (evidence.size > 0)):
            label = labels.get(site.buildings[estimates.solution.projected.indices[row]].id)
            if frame.labels is not None and (label is None or label.is_scored):
                overlap = (
                    boxes.compute_iou(estimates.boxes[row, None], label.box[None]) if label else 0
                )
                samples.append(np.append(features[row], overlap >= 0.3))
    return np.array(samples)


def _fit_coefficients(samples: Array, weights: Array) -> Array:
    features, pose_probabilities, is_right = samples[:, :-2], samples[:, -2], samples[:, -1]

    def compute_loss(coefficients: Array) -> float:
        probabilities = np.clip(pose_probabilities * expit(features @ coefficients), 1e-6, 1 - 1e-6)
        likelihoods = np.where(is_right, probabilities, 1 - probabilities)
        return float(
            -np.average(np.log(likelihoods), weights=weights) + 1e-4 * coefficients @ coefficients
        )

    return np.asarray(minimize(compute_loss, np.zeros(features.shape[1])).x)


def main() -> None:
    rng, groups = np.random.default_rng(0), []
    for seed, (directory, observations, camera) in enumerate(_list_flights()):
        outlines = directory / "buildings.geojson"
        mapped = SiteSources((directory / "map.tif",), outlines)
        frames = list(record_frames(observations, build_cached_site(mapped), camera))
        for sources in (
            mapped,
            replace(mapped, buildings=write_points(outlines)),
            SiteSources(buildings=write_points(outlines)),
            SiteSources(buildings=write_points(outlines, 1 / 3, (0, 8, 25)[seed % 3], seed)),
        ):
            groups.append(_collect_samples(frames, build_cached_site(sources), rng))
    # A dense town has ten times the boxes of a sparse one, and would decide the fit alone.
    weights = np.concatenate([np.full(len(group), len(group) ** -0.5) for group in groups])
    coefficients = _fit_coefficients(np.vstack(groups), weights)
    print(f"COEFFICIENTS = np.array({coefficients.round(2).tolist()})  # {len(weights)} tags")


if __name__ == "__main__":
    main()
