"""A recorded flight through the same core that flies."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from pilotage.ground.evaluation.position_scores import TrackScore, get_logged_positions
from pilotage.onboard.arrays import Image
from pilotage.onboard.formats.flight import Flight
from pilotage.onboard.formats.site import Site
from pilotage.onboard.inference.runtime import Runtime, count_cores
from pilotage.onboard.observation import Observation
from pilotage.onboard.pipeline import SUFFICIENT_WIDTH_PX, Pipeline
from pilotage.onboard.result import Result
from pilotage.onboard.utils.progress import Progress, report_no_progress

_MAX_AGREEING_ERROR_M = 25.0


def replay_flight(
    flight: Flight,
    pipeline: Pipeline,
    progress: Progress = report_no_progress,
    is_full_size: bool = False,
) -> Iterator[tuple[Image | None, Result]]:
    """One frame and result for each row, in order. Later frames are decoded meanwhile.

    The frames may be reduced unless `is_full_size`; the results are the same.
    """

    def read_observation(index: int) -> tuple[Observation, Image | None]:
        with pipeline.stopwatch.measure_stage("decode"):
            observation = flight.read_observation(index, SUFFICIENT_WIDTH_PX)
            frame = observation.frame
            if is_full_size and frame is not None and frame.shape[1] < flight.camera.width:
                frame = flight.read_frame(observation.name)
            return observation, frame

    frames: deque[Image | None] = deque()

    def prefetch_observations(decoder: Executor) -> Iterator[Observation]:
        future = decoder.submit(read_observation, 0)
        for index in progress(range(len(flight)), "Frames"):
            observation, frame = future.result()
            if index + 1 < len(flight):
                future = decoder.submit(read_observation, index + 1)
            frames.append(frame)
            yield observation

    with ThreadPoolExecutor(1) as decoder, ThreadPoolExecutor(1) as executor:
        # On two cores, a third thread would preempt localization, which is the critical path.
        observations = prefetch_observations(decoder if count_cores() > 2 else executor)
        for result in pipeline.process_sequence(observations, executor):
            yield frames.popleft(), result


def measure_map_agreement(site: Site, runtime: Runtime, flight: Flight) -> float:
    """The share of the frames whose map fix lies near their GPS position."""
    results = [r for _, r in replay_flight(flight, Pipeline(site, flight.camera, runtime))]
    score = TrackScore.from_results(results, get_logged_positions(flight, site.frame), site.frame)
    return float(np.sum(score.is_map_fix & (score.errors_m < _MAX_AGREEING_ERROR_M)) / len(flight))


def summarise_results(results: Sequence[Result]) -> list[str]:
    fix_count = sum(result.fix is not None for result in results)
    building_ids = {tag.id for result in results for tag in result.tags}
    lines = [f"{len(results)} frames, {fix_count} with a fix; {len(building_ids)} buildings named"]
    for reason, count in Counter(r.reason for r in results if r.fix is None).most_common(1):
        lines.append(f"No fix in {count} frames: {reason}")
    # An advisory's numbers change as the estimate converges; its last wording is the best.
    advisories = {re.sub(r"[-+\d.]+", "", text): text for r in results for text in r.advisories}
    return lines + [f"Self-calibration: {text}" for text in advisories.values()]
