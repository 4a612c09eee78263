"""The RPN's training loss."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pilotage.models.augment import augment_colours
from pilotage.models.identification.frames import LabelledFrame
from pilotage.models.identification.rpn import Rpn
from pilotage.models.training import mixed_precision, stack_images
from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.geometry import boxes
from pilotage.onboard.identification.anchors import decode_boxes, encode_boxes, make_anchors

_BATCH_SIZE = 6
_WIDTH, _HEIGHT = 384, 256
_ANCHORS_PER_BOX = 6


def _crop_randomly(frame: LabelledFrame, rng: np.random.Generator) -> tuple[Image, Array, Array]:
    size = np.array(frame.image.shape[1::-1])
    zoom = max(rng.uniform(0.6, 1.1), _HEIGHT / size[1]) * np.array([rng.uniform(0.9, 1.15), 1])
    shift = -rng.uniform(0, 1, 2) * (size * zoom - [_WIDTH, _HEIGHT])
    if rng.random() < 0.5:
        zoom[0], shift[0] = -zoom[0], _WIDTH - shift[0]
    warp = np.column_stack([np.diag(zoom), shift + (zoom - 1) / 2])
    image = augment_colours(cv2.warpAffine(frame.image, warp, (_WIDTH, _HEIGHT)), rng)
    unclipped = np.sort(frame.boxes.reshape(-1, 2, 2) * zoom + shift, axis=1).reshape(-1, 4)
    cut = boxes.clip(unclipped, _WIDTH, _HEIGHT)
    is_visible = (boxes.compute_areas(cut) > 0.3 * boxes.compute_areas(unclipped)) & (
        boxes.compute_sizes(cut).min(axis=1) > 9
    )
    is_scored = frame.is_scored & is_visible
    return image, cut[is_scored], cut[~is_scored]


def assign_anchors(references: Array, truth: Array, unscored: Array) -> tuple[Array, Array, Array]:
    """Return the positive anchors, the box of each, and a mask of the anchors that count.

    Each box takes its best few anchors, so that large ones do not outweigh small ones.
    """
    counted = boxes.compute_iou(references, unscored).max(axis=1, initial=0) < 0.3
    if not len(truth):
        return np.empty(0, int), truth, counted
    displacements = (
        boxes.compute_centres(references)[:, None] - boxes.compute_centres(truth)
    ) / boxes.compute_sizes(truth)
    fit = boxes.compute_iou(references, truth) - 0.3 * np.hypot(
        displacements[..., 0], displacements[..., 1]
    )
    best = np.unique(np.argpartition(-fit, _ANCHORS_PER_BOX, axis=0)[:_ANCHORS_PER_BOX])
    counted &= fit.max(axis=1) < 0.45
    counted[best] = True
    return best, truth[fit[best].argmax(axis=1)], counted


def compute_detection_loss(
    network: Rpn, frames: list[LabelledFrame], rng: np.random.Generator
) -> Tensor:
    """Focal loss towards each proposal's own IoU, so that scores rank fit; L1 on the offsets."""
    crops = [_crop_randomly(frames[i], rng) for i in rng.integers(len(frames), size=_BATCH_SIZE)]
    with mixed_precision():
        predictions = network(stack_images([image for image, _, _ in crops]))[1].float()
    references = make_anchors(_WIDTH, _HEIGHT)
    total, positives = torch.zeros(()), 0
    for predicted, (_, truth, unscored) in zip(predictions, crops, strict=True):
        chosen, targets, counted = assign_anchors(references, truth, unscored)
        offsets, logits = predicted[chosen, 1:], predicted[:, 0]
        proposed = decode_boxes(offsets.detach().numpy(), references[chosen])
        quality = torch.zeros(len(references))
        quality[chosen] = (
            torch.tensor(np.diag(boxes.compute_iou(proposed, targets))).float().clamp(min=0.2)
        )
        entropy = functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")
        total = total + 2 * (entropy * (logits.sigmoid() - quality) ** 2)[counted].sum()
        expected = torch.tensor(encode_boxes(targets, references[chosen])).float()
        total = total + functional.smooth_l1_loss(offsets, expected, reduction="sum", beta=0.05)
        positives += len(chosen)
    return total / max(positives, 20)
