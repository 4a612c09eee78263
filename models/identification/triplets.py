"""The CVDT's losses: a building's views against its true box and against other proposals."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pilotage.models.identification.cvdt import Cvdt, make_reference_boxes
from pilotage.models.identification.examples import BUILDINGS_PER_FRAME, Example
from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry import boxes

MARGIN = 0.5
NEGATIVE_IOU = 0.3
_FRAMES_PER_BATCH = 12
_COLLECTIONS_PER_BATCH = 32
_VIEW_PROBABILITIES = (0.85, 0.35, 0.35)  # most sites have only the aerial view
_INVERSE_TEMPERATURE, _INSTANCE_WEIGHT = 10.0, 0.1


def compute_triplet_loss(anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """Equation 3, with Euclidean distances along the last axis."""
    near, far = (torch.linalg.vector_norm(anchor - other, dim=-1) for other in (positive, negative))
    return torch.clamp(near - far + MARGIN, min=0)


def _concatenate(features: list[Tensor]) -> Tensor:
    return torch.cat(features).to(torch.get_default_device(), torch.float32)


def compute_collection_loss(
    network: Cvdt, collections: list[Tensor], rng: np.random.Generator
) -> Tensor:
    """Pre-training: two photos of one building against a photo of every other."""
    chosen = [collections[i] for i in rng.permutation(len(collections))[:_COLLECTIONS_PER_BATCH]]
    pairs = _concatenate(
        [photos[i][None] for photos in chosen for i in rng.permutation(len(photos))[:2]]
    )
    first, second = torch.unflatten(network.embed_photos(pairs), 0, (-1, 2)).unbind(1)
    loss = compute_triplet_loss(first[:, None], second[:, None], second[None])
    return loss[~torch.eye(len(loss), dtype=torch.bool)].mean()


def compute_frame_loss(network: Cvdt, examples: list[Example], rng: np.random.Generator) -> Tensor:
    """Every building against every proposal that it barely overlaps, with random views missing."""
    batch = [examples[i] for i in rng.permutation(len(examples))[:_FRAMES_PER_BATCH]]
    regions = np.stack([np.vstack([_jitter_boxes(e.true_boxes, rng), e.proposals]) for e in batch])
    frame_indices = np.repeat(np.arange(len(batch)), [len(e.true_boxes) for e in batch])
    box_indices = np.concatenate([np.arange(len(e.true_boxes)) for e in batch])
    is_negative = np.vstack(
        [
            boxes.compute_iou(e.true_boxes, r) < NEGATIVE_IOU
            for e, r in zip(batch, regions, strict=True)
        ]
    )
    available = np.vstack([e.present for e in batch])
    present = available[:, :3] & (rng.random((len(available), 3)) < _VIEW_PROBABILITIES)
    present = np.where(present.any(axis=1, keepdims=True), present, available[:, :3])

    aerial, ground, street, photos = _concatenate([e.views for e in batch]).unbind(1)
    queries = network.embed_building(aerial, ground, street, torch.as_tensor(present).float())
    box_embeddings, instances = (
        torch.unflatten(embeddings, 0, regions.shape[:2])[frame_indices]
        for embeddings in network(
            _concatenate([e.features for e in batch]), torch.as_tensor(regions).float()
        )
    )
    rows = np.arange(len(queries))
    losses = compute_triplet_loss(
        queries[:, None], box_embeddings[rows, box_indices, None], box_embeddings
    )
    loss = losses[torch.as_tensor(is_negative)].mean()
    rows = np.flatnonzero(available[:, 3])
    if len(rows) > 1:
        loss = loss + _INSTANCE_WEIGHT * _compute_instance_loss(
            network, photos[rows], instances[rows], box_indices[rows], is_negative[rows]
        )
    return loss


def _jitter_boxes(true_boxes: Array, rng: np.random.Generator) -> Array:
    noise = rng.normal(0, 0.06, true_boxes.shape) * np.tile(boxes.compute_sizes(true_boxes), 2)
    return np.resize(true_boxes + noise, (BUILDINGS_PER_FRAME, 4))


def _compute_instance_loss(
    network: Cvdt, photos: Tensor, regions: Tensor, box_indices: Array, is_negative: Array
) -> Tensor:
    """InfoNCE of each drone photo against the batch's true boxes and its own frame's regions."""
    queries = network.embed_instances(photos, make_reference_boxes(photos))
    positives = regions[np.arange(len(regions)), box_indices]
    own = (regions @ queries[..., None])[..., 0].masked_fill(~torch.as_tensor(is_negative), -2)
    logits = torch.cat([queries @ positives.T, own], dim=1) * _INVERSE_TEMPERATURE
    return functional.cross_entropy(logits, torch.arange(len(queries)))
