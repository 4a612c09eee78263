"""How much each box looks like each building, by the CVDT."""

from dataclasses import dataclass

import numpy as np

from pilotage.onboard.arrays import Array

HEADING_STEP_DEG = 90.0
"""Between the headings of an embedded building, which repeat after the last."""
# Log-likelihood ratio per unit of cosine similarity.
_CROSS_VIEW_GAIN, _DRONE_VIEW_GAIN = 2.0, 8.0


@dataclass(frozen=True)
class References:
    """What the buildings look like. Embeddings are unit vectors, or zero without an image."""

    embeddings: Array  # (buildings, headings, length), from the aerial view
    radii_m: Array  # of bare points, as the map shows them; NaN for other buildings
    pooled_embeddings: dict[int, Array]  # (headings, length), with ground and street photos
    drone_embeddings: dict[int, Array]  # (photos, length)

    @classmethod
    def make_empty(cls, building_count: int, length: int = 0) -> "References":
        return cls(np.zeros((building_count, 1, length)), np.full(building_count, np.nan), {}, {})

    def blend_headings(self, indices: Array, heading_deg: float) -> Array:
        """Return (buildings, length): the cross-view embeddings interpolated at `heading_deg`."""
        embeddings = self.embeddings[indices].astype(np.float32)
        for row, index in enumerate(indices.tolist()):
            if index in self.pooled_embeddings:
                embeddings[row] = self.pooled_embeddings[index]
        heading_count = embeddings.shape[1]
        below, share = divmod(heading_deg / HEADING_STEP_DEG, 1)
        first, second = (embeddings[:, (int(below) + n) % heading_count] for n in (0, 1))
        return normalize_rows((1 - share) * first + share * second)


def normalize_rows(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))


def compute_appearance_ratios(
    references: References, indices: Array, heading_deg: float, embeddings: Array, weights: Array
) -> Array:
    """Return likelihood ratios (buildings, boxes) whose mean, by the boxes' `weights`, is 1."""
    if not embeddings.size:
        return np.ones((len(indices), len(embeddings)), np.float32)
    cross_view, instances = normalize_rows(embeddings[:, 0]), normalize_rows(embeddings[:, 1])
    scores = _CROSS_VIEW_GAIN * references.blend_headings(indices, heading_deg) @ cross_view.T
    for row, index in enumerate(indices.tolist()):
        if index in references.drone_embeddings:
            similarities = references.drone_embeddings[index] @ instances.T
            scores[row] += (
                _DRONE_VIEW_GAIN * (similarities.max(axis=0) + similarities.mean(axis=0)) / 2
            )
    ratios = np.exp(scores)
    return np.asarray(ratios / np.average(ratios, axis=1, weights=weights)[:, None], np.float32)
