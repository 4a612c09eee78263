"""The CVDT's training data, passed once through the frozen backbone."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from pilotage.models.augment import augment_colours
from pilotage.models.identification.frames import (
    LabelledFrame,
    choose_target,
    render_frame,
    warp_overhead,
)
from pilotage.models.identification.rpn import Rpn
from pilotage.models.scenes import Scene
from pilotage.models.training import stack_images
from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.formats.flight import read_image
from pilotage.onboard.formats.site import Site
from pilotage.onboard.formats.site_photos import PhotoView
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.raster import Grid, Raster
from pilotage.onboard.identification.anchors import decode_boxes, make_anchors
from pilotage.onboard.identification.extent import make_disc_outline
from pilotage.onboard.identification.proposals import suppress_overlaps
from pilotage.onboard.identification.references import (
    REFERENCE_PX,
    crop_aerial_view,
    crop_box,
    resize_photo,
)
from pilotage.simulator.rendering.reference_photos import render_reference_photos

BUILDINGS_PER_FRAME = 6
_INPUT_SIZE = (480, 288)
_PROPOSAL_COUNT = 40
_FRAMES_PER_TARGET = 3
_TYPICAL_SIDE_M = 30.0
_PSEUDO_LABEL_SIZE_PX, _PSEUDO_LABEL_OBJECTNESS = 288, 0.4

GetViews = Callable[[str, float], Sequence[Image | None]]
"""Return a building's aerial, ground and street images, given its id and the drone's heading."""


@dataclass(frozen=True)
class Example:
    """One frame. Boxes are in fractions of its size."""

    features: Tensor
    views: Tensor  # (buildings, 4, channels, rows, columns): aerial, ground, street, drone
    present: Array  # (buildings, 4)
    true_boxes: Array
    proposals: Array


def _perturb_outline(outline: Array, rng: np.random.Generator) -> Array:
    """Shift an outline, and half the time reduce it to a point of roughly known size."""
    shifted = outline + rng.normal(0, 1.5, 2)
    if len(outline) > 1 and rng.random() < 0.5:
        return shifted
    side_m = np.ptp(outline, axis=0).mean() or _TYPICAL_SIDE_M
    centre = (shifted.min(axis=0) + shifted.max(axis=0)) / 2
    return make_disc_outline(centre, side_m / 2 * rng.lognormal(0, 0.2))


def make_simulated_examples(
    scene: Scene, backbone: Rpn, frame_count: int, rng: np.random.Generator
) -> list[Example]:
    structures = {structure.id: structure for structure in scene.world.structures}
    get_photos = cache(
        lambda key: render_reference_photos(scene.renderer, structures[key], REFERENCE_PX, rng)
    )

    def get_views(key: str, heading_deg: float) -> list[Image]:
        outline = _perturb_outline(structures[key].outline, rng)
        return [crop_aerial_view(scene.satellite, outline, heading_deg), *get_photos(key)]

    targets = [choose_target(scene, rng) for _ in range(frame_count // _FRAMES_PER_TARGET)]
    frames = [render_frame(scene, target, rng) for target in targets * _FRAMES_PER_TARGET]
    return _make_examples(frames, get_views, backbone, rng)


def make_site_examples(
    frames: list[LabelledFrame], site: Site, backbone: Rpn, rng: np.random.Generator
) -> list[Example]:
    indices = {building.id: index for index, building in enumerate(site.buildings)}
    photo_paths = defaultdict(list)
    for photo in site.photos:
        photo_paths[photo.building_index, photo.view].append(photo.path)

    def get_views(key: str, heading_deg: float) -> list[Image | None]:
        if (index := indices.get(key)) is None:
            return [None] * 3
        outline = _perturb_outline(site.buildings[index].outline, rng)
        views = [crop_aerial_view(site.map, outline, heading_deg) if site.map else None]
        for paths in (photo_paths[index, PhotoView.GROUND], photo_paths[index, PhotoView.STREET]):
            views.append(
                resize_photo(read_image(paths[rng.integers(len(paths))])) if paths else None
            )
        return views

    return _make_examples(frames, get_views, backbone, rng)


@torch.no_grad()
def make_overhead_examples(
    dates: Sequence[Image], backbone: Rpn, rng: np.random.Generator
) -> list[Example]:
    """Make two oblique views from aligned square images of one place, labelled by the RPN."""
    side_px = len(dates[0])
    resized = downscale_image(dates[-1], _PSEUDO_LABEL_SIZE_PX, _PSEUDO_LABEL_SIZE_PX)
    _, proposals, objectness = _run_rpn(backbone, resized, max_iou=0.1)
    labels = proposals[objectness > _PSEUDO_LABEL_OBJECTNESS] * side_px
    if len(labels) < 2:
        return []
    outlines = boxes.compute_centres(labels)[:, None] + (
        make_disc_outline(np.zeros(2), 0.55) * boxes.compute_sizes(labels)[:, None]
    )
    imagery = Raster(Grid(0, 0, 1), dates[0])

    def get_views(key: str, heading_deg: float) -> list[Image | None]:
        outline = _perturb_outline(imagery.grid.to_world(outlines[int(key)]), rng)
        return [crop_aerial_view(imagery, outline, heading_deg), None, None]

    frames = [warp_overhead(image, outlines, rng) for image in (dates[-1], dates[len(dates) // 2])]
    return _make_examples(frames, get_views, backbone, rng)


@torch.no_grad()
def extract_features(images: Iterable[Image], backbone: Rpn, rng: np.random.Generator) -> Tensor:
    features: Tensor = backbone(stack_images([augment_colours(i, rng) for i in images]))[0]
    return features.half()


def _run_rpn(backbone: Rpn, image: Image, max_iou: float) -> tuple[Tensor, Array, Array]:
    """Return the features, the proposals in fractions of the image, and their objectness."""
    size = image.shape[1::-1]
    features, (predictions,) = backbone(stack_images([image]))
    best = predictions[:, 0].topk(300).indices.numpy()
    decoded = decode_boxes(predictions[best, 1:].numpy(), make_anchors(*size)[best])
    decoded = np.clip(decoded / (size * 2), 0, 1)
    kept = suppress_overlaps(decoded, max_iou, _PROPOSAL_COUNT)
    return features, decoded[kept], predictions[best[kept], 0].sigmoid().numpy()


@torch.no_grad()
def _make_examples(
    frames: Sequence[LabelledFrame], get_views: GetViews, backbone: Rpn, rng: np.random.Generator
) -> list[Example]:
    """A building's drone view is cropped from another of `frames`."""
    appearances = defaultdict(list)
    for frame in frames:
        for index in np.flatnonzero(frame.is_scored):
            appearances[frame.building_ids[index]].append((frame, frame.boxes[index]))

    def crop_drone_view(key: str, excluded: LabelledFrame) -> Image | None:
        others = [pair for pair in appearances[key] if key and pair[0] is not excluded]
        if not others:
            return None
        other, box = others[rng.integers(len(others))]
        return resize_photo(crop_box(other.image, box, rng.uniform(1.0, 1.4)))

    examples = []
    for frame in frames:
        areas = boxes.compute_areas(frame.boxes) * rng.lognormal(0, 0.5, len(frame.boxes))
        ranked = np.argsort(-areas)
        views = {}
        for index in ranked[frame.is_scored[ranked]][:BUILDINGS_PER_FRAME]:
            key = frame.building_ids[index]
            own = get_views(key, frame.yaw_deg + rng.normal(0, 20))
            if any(view is not None for view in own):
                views[index] = [*own, crop_drone_view(key, frame)]
        if not views:
            continue
        image = augment_colours(downscale_image(frame.image, *_INPUT_SIZE), rng)
        features, proposals, _ = _run_rpn(backbone, image, max_iou=0.5)
        present = np.array([[view is not None for view in own] for own in views.values()])
        extracted = extract_features(
            (view for own in views.values() for view in own if view is not None), backbone, rng
        )
        view_features = extracted.new_zeros(*present.shape, *extracted.shape[1:])
        view_features[torch.as_tensor(present)] = extracted
        examples.append(
            Example(
                features.half(),
                view_features,
                present,
                frame.boxes[list(views)] / (frame.image.shape[1::-1] * 2),
                np.resize(proposals, (_PROPOSAL_COUNT, 4)),
            )
        )
    return examples


def make_simulated_collections(
    scene: Scene, backbone: Rpn, building_count: int, rng: np.random.Generator
) -> list[Tensor]:
    """Return the features of four photos of each building, from different sides and distances."""
    structures = scene.world.structures
    return [
        extract_features(
            (
                photo
                for _ in range(2)
                for photo in render_reference_photos(
                    scene.renderer, structures[index], REFERENCE_PX, rng
                )
            ),
            backbone,
            rng,
        )
        for index in rng.permutation(len(structures))[:building_count]
    ]
