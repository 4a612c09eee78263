"""Names on the campus flight and in simulated towns, each beside its baselines."""

import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from benchmarks.common import (
    GPS_OFF_S,
    SCRATCH,
    add_compass_error,
    build_cached_site,
    build_town_site,
    get_data_directory,
    read_real_flight,
    run_cases,
)
from benchmarks.naming_baselines import BASELINES
from benchmarks.naming_recordings import (
    RecordedFrame,
    mark_unlisted,
    read_labelled_flight,
    record_frames,
    render_labelled_flight,
    write_points,
)
from pilotage.ground.evaluation.datasets import read_labelled_images
from pilotage.ground.evaluation.evaluate import propose_boxes
from pilotage.ground.evaluation.naming_scores import NameScore, RecallScore, SteadinessScore
from pilotage.ground.evaluation.position_scores import get_logged_positions
from pilotage.ground.importers.buildings import read_buildings
from pilotage.ground.replay import replay_flight
from pilotage.ground.sites.build import SiteSources, build_site
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.formats.flight import Flight
from pilotage.onboard.formats.site import Site, open_site
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.crops import CropCollector
from pilotage.onboard.identification.fusion import Fusion
from pilotage.onboard.identification.identifier import Identifier
from pilotage.onboard.identification.references import load_references
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.pipeline import Pipeline
from pilotage.onboard.result import Tag
from pilotage.onboard.utils.stopwatch import Stopwatch
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.scene.town import Town

_LARGE_LIST_COUNT, _CLEAR_RADIUS_M = 200_000, 600.0


@dataclass
class _Row:
    """One case's scores, by scoring, pooled over its flights."""

    names: dict[str, NameScore] = field(default_factory=lambda: defaultdict(NameScore))
    steadiness: SteadinessScore = field(default_factory=SteadinessScore)
    # The same as `names`, for the buildings that have a photo.
    photographed: dict[str, NameScore] = field(default_factory=lambda: defaultdict(NameScore))

    def add_frames(self, frames: Iterable[RecordedFrame], site: Site, from_s: float = 0.0) -> None:
        references, listed_ids = load_references(site, Runtime()), {b.id for b in site.buildings}
        scorings = {
            name: make_scoring(Catalogue(site.buildings, references.radii_m), references)
            for name, make_scoring in BASELINES.items()
        }
        if not site.map and not site.photos:
            del scorings["geometry alone"], scorings["CVDT alone"]  # no building has an image
        photographed_ids = {site.buildings[photo.building_index].id for photo in site.photos}
        for frame in frames:
            is_scored = frame.labels is not None and frame.sensors.time_s >= from_s
            tags: dict[str, list[Tag]] = {"all": frame.result.tags}
            if frame.arguments or not frame.result.camera:
                tags |= {name: [] for name in scorings}
            for name, scoring in scorings.items():
                # Only the geometric baseline keeps state, so the others skip unscored frames.
                if frame.arguments and (is_scored or name == "geometry alone"):
                    assignment = scoring.assign_names(*frame.arguments)
                    for match in assignment.matches:
                        key = site.buildings[assignment.projected.indices[match.row]].id
                        tags[name].append(
                            Tag(key, "", 0, 0, tuple(match.box), match.score, 0, 0, {})
                        )
            if is_scored:
                labels = mark_unlisted(frame.labels or [], listed_ids)
                self.steadiness.add(frame.result.tags, labels)
                for name, own in tags.items():
                    self.names[name].add(own, labels)
                    self.photographed[name].add(
                        [tag for tag in own if tag.id in photographed_ids],
                        [label for label in labels if label.building_id in photographed_ids],
                    )

    def add_flight(self, flight: Flight, site: Site, from_s: float = 0.0) -> "_Row":
        self.add_frames(
            record_frames(read_labelled_flight(flight), site, flight.camera), site, from_s
        )
        return self

    def __str__(self) -> str:
        default = self.names["all"]
        shares = (f"{k} {s.named_share:.1%}/{s.wrong_share:.1%}" for k, s in self.names.items())
        return (
            f"{default.labelled_count} boxes, named/wrong: {'; '.join(shares)}; "
            f"calibration error {default.calibration_error:.3f}"
        )


def score_with_map() -> None:
    flight = read_real_flight("campus").drop_gps_from(GPS_OFF_S)
    outlines = flight.directory / "buildings.geojson"
    for title, buildings in (("outlines", outlines), ("points", write_points(outlines))):
        site = build_cached_site(SiteSources((flight.directory / "map.tif",), buildings))
        print(f"Map, {title}: {_Row().add_flight(flight, site)}", flush=True)


def score_without_map() -> None:
    flight = read_real_flight("campus")
    outlines = flight.directory / "buildings.geojson"
    site = build_cached_site(SiteSources(buildings=write_points(outlines)))
    print(f"No map, points: {_Row().add_flight(flight, site)}", flush=True)

    row = _Row()
    for seed in range(3):
        points = write_points(outlines, unlisted_share=1 / 3, seed=seed)
        row.add_flight(flight, build_cached_site(SiteSources(buildings=points)))
    print(f"A third unlisted, 3 draws: {row}", flush=True)

    steps_m = np.linalg.norm(np.diff(get_logged_positions(flight, site.frame), axis=0), axis=1)
    from_s, row = flight.rows[int(np.searchsorted(np.cumsum(steps_m), 100)) + 1][1].time_s, _Row()
    for error_deg in (45, 180, 260):
        row.add_flight(add_compass_error(flight, error_deg), site, from_s)
    print(f"Compass 45, 180 and 260 deg off, after 100 m: {row}", flush=True)


def score_with_photos() -> None:
    """Each half of the flight is named with the crops that the other half kept, using the map."""
    flight = read_real_flight("campus")
    outlines, middle = flight.directory / "buildings.geojson", len(flight.rows) // 2
    mapped = build_cached_site(SiteSources((flight.directory / "map.tif",), outlines))
    halves = [replace(flight, rows=rows) for rows in (flight.rows[:middle], flight.rows[middle:])]
    row = _Row()
    for earlier, later in (halves, halves[::-1]):
        replayed = list(replay_flight(earlier, Pipeline(mapped, flight.camera), is_full_size=True))
        for seed in range(3):
            sources = SiteSources(buildings=write_points(outlines, displacement_m=25, seed=seed))
            site = build_site(Path(tempfile.mkdtemp(dir=SCRATCH)), sources, Runtime())
            collector = CropCollector(site, flight.camera)
            for image, result in replayed:
                if image is not None:
                    collector.add_result(result, image)
            collector.save_crops()
            row.add_flight(later, open_site(site.directory))
    print(f"No map, points moved by 25 m, photos, 3 draws: {row}")
    print(f"The buildings that have a photo: {_Row(row.photographed)}")


def _write_large_list(outlines: Path) -> Path:
    """Surround the buildings with points spread over 100 km2, none within `_CLEAR_RADIUS_M`."""
    content = json.loads(outlines.read_bytes())
    centre = np.vstack([building.lat_lon for building in read_buildings(outlines)]).mean(axis=0)
    frame = LocalFrame(LatLon(*centre.tolist()))
    points = np.random.default_rng(0).uniform(-5000, 5000, (2 * _LARGE_LIST_COUNT, 2))
    points = points[np.linalg.norm(points, axis=1) > _CLEAR_RADIUS_M]
    content["features"] += [
        {
            "type": "Feature",
            "properties": {"id": f"x{index}", "name": f"House {index}"},
            "geometry": {"type": "Point", "coordinates": frame.to_lat_lon(point)[::-1]},
        }
        for index, point in enumerate(points[: _LARGE_LIST_COUNT - len(content["features"])])
    ]
    (path := SCRATCH / "large-list.geojson").write_text(json.dumps(content))
    return path


def measure_time() -> None:
    """The CPU time of the two stages of naming, on every campus frame."""
    flight = read_real_flight("campus")
    outlines = flight.directory / "buildings.geojson"
    for maps, buildings in (
        ((flight.directory / "map.tif",), outlines),
        ((), outlines),
        ((), _write_large_list(outlines)),
    ):
        site, runtime = build_cached_site(SiteSources(maps, buildings)), Runtime(threads=1)
        localizer = Pipeline(site, flight.camera, runtime).localizer
        identifier = Identifier(site, flight.camera, runtime, Stopwatch(), Fusion)
        durations_s = []
        for observation in flight:
            assert observation.frame is not None
            pyramid, sensors = ImagePyramid(observation.frame, flight.camera), observation.sensors
            if pose_estimate := localizer.localize(pyramid, sensors).pose_estimate:
                start_s = time.thread_time()
                proposals = identifier.propose_boxes(pyramid)
                proposed_s = time.thread_time()
                identifier.identify_buildings(pyramid, proposals, pose_estimate, sensors)
                durations_s.append((proposed_s - start_s, time.thread_time() - proposed_s))
        propose_ms, assign_ms = 1000 * np.mean(durations_s, axis=0)
        print(
            f"{'Map' if maps else 'No map'}, {len(site.buildings)} buildings: "
            f"propose {propose_ms:.1f} ms, assign {assign_ms:.1f} ms a frame",
            flush=True,
        )


def measure_recall() -> None:
    for name in ("campus", "city"):
        score = RecallScore()
        images = read_labelled_images(get_data_directory() / "flights" / name)
        for image, _, proposals in propose_boxes(images, Runtime()):
            score.add(proposals.boxes, image.labels)
        print(f"RPN on {name}: {score}")


def _score_towns(*flights: tuple[int, float, float]) -> None:
    """With a map and outlines, in towns that no network or coefficient was fitted to."""
    fps, seconds = 30, 20
    for seed, height_m, pitch_deg in flights:
        town, row = Town(seed), _Row()
        site = build_town_site(town, with_buildings=True)
        aircraft = Aircraft(town, FlightPlan(height_m, pitch_deg=pitch_deg))
        observations = render_labelled_flight(aircraft, seconds, fps)
        row.add_frames(record_frames(observations, site, aircraft.plan.camera), site)
        print(
            f"Town {seed}, {height_m} m, {-pitch_deg} deg down: {row}; "
            f"{row.steadiness.change_count} changes of name, "
            f"{row.steadiness.compute_changes_per_minute(fps):.2f} a building a minute",
            flush=True,
        )


def score_town_at_65_m() -> None:
    _score_towns((112, 65, -20))


def score_other_towns() -> None:
    _score_towns((112, 120, -45), (111, 40, -20), (113, 90, -20))


if __name__ == "__main__":
    run_cases(
        score_with_map,
        score_without_map,
        score_with_photos,
        measure_recall,
        measure_time,
        score_town_at_65_m,
        score_other_towns,
    )
