"""The cross-view drone-based triplet network (Chen et al. 2018, section 5.3).

Every stream shares one set of weights: the RPN's backbone, then this head. A second, small head
compares a box with drone photos; it averages over the box, so it does not depend on the heading.
"""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from pilotage.models import onnx_io
from pilotage.onboard.identification.anchors import FEATURE_CHANNELS
from pilotage.onboard.identification.references import REFERENCE_BOX

_POOLED = 4  # cells a side that a box or a photo is pooled to
_WIDTH, _INSTANCE_WIDTH = 48, 160
EMBEDDING_LENGTH = 64


def cross_view_pool(aerial: Tensor, ground: Tensor, street: Tensor, present: Tensor) -> Tensor:
    """Average the aerial view with a ground photo's upper half, and the street view with its lower.

    The unmatched half is zero. Views are (n, channels, rows, columns); `present` is (n, 3) in that
    order, and a missing view leaves its partner whole. Returns (n, 2, channels, rows, columns).
    """
    has_aerial, has_ground, has_street = present[:, :, None, None, None].unbind(1)
    upper = (torch.arange(ground.shape[2]) < ground.shape[2] // 2).float()[:, None]
    halves = [
        (view * has_view + ground * has_ground * part) / (has_view + has_ground).clamp(min=1)
        for view, has_view, part in ((aerial, has_aerial, upper), (street, has_street, 1 - upper))
    ]
    return torch.stack(halves, dim=1)


def _sample_bilinear(features: Tensor, points: Tensor) -> Tensor:
    """`grid_sample` at (n, k, 2) fractions, as (n, k, channels). ONNX Runtime's own is slow."""
    count, channels, rows, columns = features.shape
    cells = features.permute(0, 2, 3, 1).reshape(-1, channels)
    first = torch.arange(count)[:, None] * (rows * columns)
    axes = []
    for fraction, size in zip(points.unbind(2), (columns, rows), strict=True):
        position = torch.minimum((fraction * size - 0.5).clamp(min=0), torch.zeros(()) + (size - 1))
        share = (position - position.floor())[..., None]
        axes.append([(position.floor().long(), 1 - share), (position.ceil().long(), share)])
    corners = [cells[first + y * columns + x] * (a * b) for x, a in axes[0] for y, b in axes[1]]
    return corners[0] + corners[1] + corners[2] + corners[3]


def _average_in_boxes(features: Tensor, boxes: Tensor) -> Tensor:
    """Average over (n, m, 4) boxes in fractions of the image, as (n * m, channels)."""
    coverages = []
    for axis, size in enumerate((features.shape[3], features.shape[2])):
        starts = torch.arange(size)
        low, high = boxes[..., axis, None] * size, boxes[..., axis + 2, None] * size
        coverages.append((high - starts).clamp(0, 1) - (low - starts).clamp(0, 1))
    weights = (coverages[1][..., None] * coverages[0][..., None, :]).flatten(2)
    return (weights @ features.flatten(2).transpose(1, 2)).flatten(0, 1) / (
        weights.sum(dim=2).reshape(-1, 1) + 1e-6
    )


def make_reference_boxes(features: Tensor) -> Tensor:
    """Return the box that the building fills, for each reference image."""
    return torch.tensor(REFERENCE_BOX).expand(features.shape[0], 1, 4)


class Cvdt(nn.Module):
    """Called as a module, it embeds boxes of a drone's frame."""

    def __init__(self, pooling: str = "cross-view") -> None:
        """`pooling` may also be "max", or "single" for the DT, which takes one view only."""
        super().__init__()
        self._pooling = pooling
        self.reduce = nn.Sequential(
            nn.BatchNorm2d(FEATURE_CHANNELS), nn.Conv2d(FEATURE_CHANNELS, _WIDTH, 1), nn.ReLU()
        )
        self.fc6 = nn.Linear(_WIDTH * _POOLED**2, 256)
        self.fc7 = nn.Linear(256, EMBEDDING_LENGTH)
        self.instance_features = nn.Sequential(
            nn.BatchNorm2d(FEATURE_CHANNELS),
            nn.Conv2d(FEATURE_CHANNELS, _INSTANCE_WIDTH, 1),
            nn.ReLU(),
            nn.Conv2d(_INSTANCE_WIDTH, EMBEDDING_LENGTH, 1),
        )

    def _pool(self, features: Tensor, boxes: Tensor) -> Tensor:
        """Sample (n, m, 4) boxes, given in fractions of the image, on a regular grid."""
        steps = (torch.arange(_POOLED) + 0.5) / _POOLED
        lattice = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=2).reshape(-1, 2)
        low, high = boxes[:, :, None, :2], boxes[:, :, None, 2:]
        points = (low + lattice * (high - low)).flatten(1, 2)
        sampled = _sample_bilinear(self.reduce(features), points)
        return sampled.reshape(-1, _POOLED, _POOLED, _WIDTH).permute(0, 3, 1, 2)

    def _embed(self, hidden: Tensor) -> Tensor:
        return functional.normalize(self.fc7(hidden))

    def embed_boxes(self, features: Tensor, boxes: Tensor) -> Tensor:
        return self._embed(functional.relu(self.fc6(self._pool(features, boxes).flatten(1))))

    def embed_instances(self, features: Tensor, boxes: Tensor) -> Tensor:
        return functional.normalize(_average_in_boxes(self.instance_features(features), boxes))

    def forward(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        return self.embed_boxes(features, boxes), self.embed_instances(features, boxes)

    def embed_building(
        self, aerial: Tensor, ground: Tensor, street: Tensor, present: Tensor
    ) -> Tensor:
        """One embedding from the backbone features of up to three views of a building."""
        views = [self._pool(view, make_reference_boxes(view)) for view in (aerial, ground, street)]
        if self._pooling == "cross-view":
            streams = cross_view_pool(views[0], views[1], views[2], present)
            counted = torch.maximum(present[:, ::2], present[:, 1:2])
        else:
            streams, counted = torch.stack(views, dim=1), present
        if self._pooling == "single":
            preference = present * torch.tensor([1.0, 3, 2])  # ground, then street, as in the paper
            counted = (preference == preference.amax(dim=1, keepdim=True)).float()
        hidden = functional.relu(self.fc6(streams.flatten(2)))
        return self._embed((hidden * counted[..., None]).amax(dim=1))

    def embed_photos(self, features: Tensor) -> Tensor:
        return self.embed_boxes(features, make_reference_boxes(features))

    def export(self, directory: Path) -> None:
        features = torch.zeros(1, FEATURE_CHANNELS, 6, 6)
        inputs = {"features": features, "boxes": torch.zeros(1, 2, 4)}
        free_axes = {"features": [2, 3], "boxes": [1]}
        outputs = ["embeddings", "instance_embeddings"]
        onnx_io.export(self, directory / "cvdt_drone.onnx", inputs, outputs, free_axes)
        inputs = {view: features.clone() for view in ("aerial", "ground", "street")}
        inputs["present"] = torch.ones(1, 3)
        free_axes = {name: [0] for name in inputs}
        onnx_io.export(
            _BuildingStream(self),
            directory / "cvdt_building.onnx",
            inputs,
            ["embeddings"],
            free_axes,
        )

    def load(self, directory: Path) -> None:
        onnx_io.load(self, directory / "cvdt_drone.onnx")


class _BuildingStream(nn.Module):
    def __init__(self, cvdt: Cvdt) -> None:
        super().__init__()
        self.cvdt = cvdt

    def forward(self, aerial: Tensor, ground: Tensor, street: Tensor, present: Tensor) -> Tensor:
        return self.cvdt.embed_building(aerial, ground, street, present)
