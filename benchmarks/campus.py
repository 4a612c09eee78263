"""Both jobs on the real campus flight, with GPS blanked from 60 s, and the time of each stage."""

import time

from benchmarks.common import GPS_OFF_S, build_cached_site, read_real_flight
from pilotage.ground.evaluation.labels import read_labels
from pilotage.ground.evaluation.naming_scores import NameScore
from pilotage.ground.evaluation.position_scores import TrackScore, get_logged_positions
from pilotage.ground.replay import replay_flight
from pilotage.ground.sites.build import SiteSources
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.pipeline import Pipeline


def main() -> None:
    flight = read_real_flight("campus")
    started = time.perf_counter()
    site = build_cached_site(
        SiteSources((flight.directory / "map.tif",), flight.directory / "buildings.geojson")
    )
    print(f"site build: {time.perf_counter() - started:.1f} s")

    pipeline = Pipeline(site, flight.camera, Runtime())
    started = time.perf_counter()
    results = [result for _, result in replay_flight(flight.drop_gps_from(GPS_OFF_S), pipeline)]
    frame_ms = 1000 * (time.perf_counter() - started) / len(results)

    track = TrackScore.from_results(
        results, get_logged_positions(flight, site.frame), site.frame, GPS_OFF_S
    )
    print(f"position: {track.compute_share_within(20):.0%} of frames within 20 m; {track}")
    labels = read_labels(flight.directory / "boxes.coco.json")
    for names in (NameScore(0.3), NameScore(0.5)):
        for result in results:
            if result.frame in labels:
                names.add(result.tags, labels[result.frame])
        print(f"names: {names}")
    print(f"time: {frame_ms:.1f} ms a frame; by stage (decoding overlaps the rest):")
    for stage, total_us in pipeline.stopwatch.total_us.items():
        print(f"  {stage:10}{total_us / 1000 / len(results):6.1f} ms")


if __name__ == "__main__":
    main()
