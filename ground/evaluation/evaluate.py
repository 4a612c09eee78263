"""`pilotage evaluate`: the naming figures that a labelled data set allows."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from pilotage.ground.evaluation.datasets import (
    FLIGHT_LABELS,
    read_labelled_images,
    read_photo_collections,
)
from pilotage.ground.evaluation.drone_br import HFOV_DEG, is_drone_br
from pilotage.ground.evaluation.labels import LabelledImage, read_labels
from pilotage.ground.evaluation.naming_scores import NameScore, RankScore, RecallScore
from pilotage.ground.evaluation.scoring_recorder import ScoringRecorder
from pilotage.ground.evaluation.single_image import rank_single_image
from pilotage.ground.replay import replay_flight
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.formats.flight import Flight, read_flight, read_image
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.identification.assignment import MakeScoring
from pilotage.onboard.identification.proposals import Proposals, Proposer
from pilotage.onboard.identification.references import ReferenceEmbedder, load_references
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.pipeline import Pipeline
from pilotage.onboard.utils.parallel import map_in_parallel
from pilotage.onboard.utils.progress import Progress, report_no_progress


def evaluate_boxes(
    path: Path, site: Site | None, runtime: Runtime, make_scoring: MakeScoring, progress: Progress
) -> Iterator[str]:
    recall, given_recall = RecallScore(), RecallScore()
    ranks: dict[str, RankScore] = defaultdict(RankScore)
    references = load_references(site, runtime) if site and is_drone_br(path) else None
    for image, camera, proposals in propose_boxes(read_labelled_images(path), runtime, progress):
        recall.add(proposals.boxes, image.labels)
        if image.proposals is not None:
            given_recall.add(image.proposals, image.labels)
        if site and references and image.labels:
            score = rank_single_image(site, references, image, camera, proposals, make_scoring)
            for subset in ("all", *sorted(image.subsets)):
                ranks[subset].ranks += score.ranks
    yield f"RPN: {recall}"
    if given_recall.overlaps:
        yield f"The data set's own proposals: {given_recall}"
    yield from (f"{subset}: {score}" for subset, score in ranks.items())
    if site and (path / "frames.csv").exists():
        yield from map(str, score_flight(read_flight(path), site, runtime, make_scoring, progress))


def propose_boxes(
    images: list[LabelledImage], runtime: Runtime, progress: Progress = report_no_progress
) -> Iterator[tuple[LabelledImage, Camera, Proposals]]:
    get_proposer = cache(lambda camera: Proposer(camera, runtime))

    def propose_image_boxes(labelled: LabelledImage) -> tuple[LabelledImage, Camera, Proposals]:
        image = read_image(labelled.image)
        camera = Camera.from_hfov(image.shape[1], len(image), HFOV_DEG)
        return labelled, camera, get_proposer(camera).propose_boxes(ImagePyramid(image, camera))

    return map_in_parallel(propose_image_boxes, images, progress, "Images")


def score_flight(
    flight: Flight,
    site: Site,
    runtime: Runtime,
    make_scoring: MakeScoring,
    progress: Progress = report_no_progress,
) -> tuple[NameScore, NameScore, RankScore]:
    """Score names at IoU 0.3 and 0.5, and ranks."""
    labels, recorder = read_labels(flight.directory / FLIGHT_LABELS), ScoringRecorder(make_scoring)
    pipeline = Pipeline(site, flight.camera, runtime, recorder.create_scoring)
    loose, tight, ranks = NameScore(0.3), NameScore(0.5), RankScore()
    for _, result in replay_flight(flight, pipeline, progress):
        call = recorder.pop_call()
        if result.frame in labels:
            loose.add(result.tags, labels[result.frame])
            tight.add(result.tags, labels[result.frame])
            if call or not result.camera:  # a frame between two detections ranks nothing
                ranks.add(call.assignment if call else None, site.buildings, labels[result.frame])
    return loose, tight, ranks


def evaluate_photo_collections(directory: Path, runtime: Runtime, progress: Progress) -> str:
    """Each building's first photo must retrieve its second among every building's second."""
    embedder = ReferenceEmbedder(runtime)
    pairs = np.array(
        [
            embedder.embed_buildings([[[], [read_image(path)], []] for path in paths[:2]])[:, 0]
            for paths in progress(read_photo_collections(directory), "Buildings")
        ]
    )
    similarities = pairs[:, 0] @ pairs[:, 1].T
    ranks = (similarities >= np.diag(similarities)[:, None]).sum(axis=1)
    return f"Same building: {RankScore(ranks.tolist())}"
