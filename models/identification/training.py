"""The data and schedule of the two networks that name buildings."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from pilotage.ground.evaluation.datasets import read_labelled_images, read_photo_collections
from pilotage.ground.sites.build import SiteSources, build_site
from pilotage.models import naip
from pilotage.models.identification.cvdt import Cvdt
from pilotage.models.identification.detection import compute_detection_loss
from pilotage.models.identification.examples import (
    Example,
    extract_features,
    make_overhead_examples,
    make_simulated_examples,
    make_site_examples,
)
from pilotage.models.identification.frames import (
    LabelledFrame,
    choose_target,
    load_frame,
    render_frame,
)
from pilotage.models.identification.rpn import Rpn
from pilotage.models.identification.triplets import compute_collection_loss, compute_frame_loss
from pilotage.models.run import TrainingRun
from pilotage.models.scenes import generate_scenes
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import read_image
from pilotage.onboard.formats.site import open_site
from pilotage.onboard.identification.references import resize_photo
from pilotage.onboard.inference.runtime import Runtime

_USER_SHARE = 0.5  # of the frames, so that a small data set is not outweighed by rendered ones
_MAX_PHOTOS = 16
_MIN_RENDERED_FRAME_COUNT = 3


def _load_frames(path: Path, hold_out: str | None = None) -> list[LabelledFrame]:
    return [
        load_frame(image) for image in read_labelled_images(path) if hold_out not in image.subsets
    ]


def _load_user_frames(run: TrainingRun, other_count: int) -> list[LabelledFrame]:
    frames = [frame for path in run.boxes for frame in _load_frames(path, run.hold_out)]
    return frames * max(
        round(other_count * _USER_SHARE / (1 - _USER_SHARE) / max(len(frames), 1)), 1
    )


def _scale_rendering(run: TrainingRun, town_count: int, frames_per_town: int) -> tuple[int, int]:
    """Scale the number of towns and, once only one is left, the number of its frames."""
    frame_count = max(run.scale_count(town_count * frames_per_town), _MIN_RENDERED_FRAME_COUNT)
    return run.scale_count(town_count), min(frame_count, frames_per_town)


def train_rpn(run: TrainingRun) -> None:
    rng = np.random.default_rng(0)
    town_count, frame_count = _scale_rendering(run, 54, 70)
    user_frames = _load_user_frames(run, frame_count * town_count)
    scenes = generate_scenes(run.data, town_count, with_cities=True)
    frames = [
        render_frame(scene, choose_target(scene, rng), rng)
        for scene in scenes
        for _ in range(frame_count)
    ] + user_frames
    if run.data:
        frames += _load_frames(run.data / "flights" / "suburb")
    network = Rpn(pretrained=run.start_from is None)
    if run.start_from:
        network.load(run.start_from)
    for layer in network.trunk.get_early_layers():
        layer.requires_grad_(False)

    def compute_loss(rng: np.random.Generator) -> Tensor:
        network.trunk.eval()  # ImageNet's statistics describe real frames better than ours do
        return compute_detection_loss(network, frames, rng)

    run.fit("rpn", network, compute_loss, 4200, 1e-3)
    network.export(run.out)


def make_cvdt_examples(run: TrainingRun, backbone: Rpn) -> list[Example]:
    rng = np.random.default_rng(0)
    town_count, frame_count = _scale_rendering(run, 36, 45)
    examples = []
    if run.boxes:
        if run.site is None:
            raise PilotageError(
                "--boxes needs --site, which has each building's map view and photos"
            )
        frames = _load_user_frames(run, frame_count * town_count)
        examples = make_site_examples(frames, open_site(run.site), backbone, rng)
        if not examples:
            raise PilotageError(f"no box has the id of a building that {run.site} has a view of")
    if run.data:
        suburb = run.data / "flights" / "suburb"
        with tempfile.TemporaryDirectory() as directory:
            sources = SiteSources((suburb / "map.tif",), suburb / "buildings.geojson")
            site = build_site(Path(directory), sources, Runtime())
            examples += make_site_examples(_load_frames(suburb), site, backbone, rng)
        roofs = sorted((run.data / "train" / "roofs" / "images").iterdir())
        places = [[path] for path in roofs] + naip.list_places(run.data)
        for paths in places[: run.scale_count(len(places))]:
            examples += make_overhead_examples(list(map(read_image, paths)), backbone, rng)
    for scene in generate_scenes(run.data, town_count, with_cities=True):
        examples += make_simulated_examples(scene, backbone, frame_count, rng)
    return examples


def pretrain_cvdt(run: TrainingRun, network: Cvdt, collections: list[Tensor]) -> None:
    """`collections` holds the features of each building's photos."""
    run.fit(
        "cvdt-albums", network, partial(compute_collection_loss, network, collections), 400, 2e-3
    )


def fit_cvdt(run: TrainingRun, network: Cvdt, examples: list[Example]) -> None:
    run.fit("cvdt", network, partial(compute_frame_loss, network, examples), 1500, 3e-3, 0.05)


def train_cvdt(run: TrainingRun) -> None:
    """Train the heads on the frozen backbone of the RPN in the output directory."""
    backbone, network = Rpn().eval(), Cvdt(run.pooling)
    backbone.load(run.out)
    if run.start_from:
        network.load(run.start_from)
    if run.photo_collections:
        rng = np.random.default_rng(0)
        collections = [
            extract_features(
                (resize_photo(read_image(path)) for path in paths[:_MAX_PHOTOS]), backbone, rng
            )
            for paths in read_photo_collections(run.photo_collections)
        ]
        pretrain_cvdt(run, network, collections)
    fit_cvdt(run, network, make_cvdt_examples(run, backbone))
    network.export(run.out)
