"""Boxes that may be buildings (RPN) and their embeddings (CVDT), from one backbone pass."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import expit

from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import ImagePyramid, downscale_image
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.identification.anchors import (
    FEATURE_CHANNELS,
    STRIDE_PX,
    decode_boxes,
    make_anchors,
)
from pilotage.onboard.inference.runtime import Runtime, make_test_input, to_network_input

PROPOSAL_COUNT = 200
INPUT_AREAS_PX = (512 * 288, 384 * 224, 288 * 160)
_MIN_BUILDING_PX = 24  # in the input; the RPN's objectness falls quickly below it
_CANDIDATES_PER_PROPOSAL = 5  # before non-maximum suppression
_NMS_IOU = 0.6


@dataclass(frozen=True)
class Proposals:
    boxes: Array  # (n, 4) in the frame's own pixels, by descending objectness
    objectness: Array  # (n,) in 0-1
    embeddings: Array  # (n, 2, length) unit vectors: for cross-view references, for drone photos

    @classmethod
    def from_boxes(cls, given_boxes: Array, objectness: Array | float = 1.0) -> "Proposals":
        """Make proposals without appearance."""
        count = len(given_boxes)
        return cls(given_boxes, np.ones(count) * objectness, np.zeros((count, 2, 0), np.float32))


def suppress_overlaps(ranked: Array, max_iou: float, max_count: int) -> list[int]:
    """Greedy non-maximum suppression of boxes given best first; returns the kept indices."""
    rectangles = np.hstack([ranked[:, :2], boxes.compute_sizes(ranked)]).tolist()
    kept = cv2.dnn.NMSBoxes(rectangles, range(len(ranked), 0, -1), 0, max_iou)
    return list(map(int, kept[:max_count]))


def select_input_area(building_area_share: float) -> int:
    """Return the smallest input that resolves a building covering this share of the frame.

    It is faster, and the RPN splits a building that outgrows its anchors.
    """
    sufficient = (a for a in INPUT_AREAS_PX if a * building_area_share >= _MIN_BUILDING_PX**2)
    return min(sufficient, default=INPUT_AREAS_PX[0])


class Proposer:
    def __init__(self, camera: Camera, runtime: Runtime, area_px: int = INPUT_AREAS_PX[0]) -> None:
        """The frame is resized to about `area_px` pixels, with proposals in proportion to them."""
        self._count = PROPOSAL_COUNT * area_px // INPUT_AREAS_PX[0]
        self._frame_size = np.array([camera.width, camera.height] * 2, np.float32)
        scale = np.sqrt(area_px / camera.width / camera.height)
        self._width, self._height = (
            max(round(side * scale / 32), 1) * 32 for side in (camera.width, camera.height)
        )
        self._rpn = runtime.open("rpn", make_test_input(self._width, self._height))
        shape = 1, FEATURE_CHANNELS, self._height // STRIDE_PX, self._width // STRIDE_PX
        test_features = np.random.default_rng(0).standard_normal(shape, np.float32)
        test_boxes = np.tile(np.array([0.2, 0.2, 0.8, 0.8], np.float32), (1, self._count, 1))
        self._cvdt = runtime.open("cvdt_drone", test_features, test_boxes)

    def propose_boxes(self, pyramid: ImagePyramid) -> Proposals:
        width, height = self._width, self._height
        features, (predictions,) = self._rpn(
            to_network_input(downscale_image(pyramid.get_level(width), width, height))
        )
        count = min(_CANDIDATES_PER_PROPOSAL * self._count, len(predictions) - 1)
        best = np.argpartition(-predictions[:, 0], count)[:count]
        ranked = best[np.argsort(-predictions[best, 0], kind="stable")]
        decoded = decode_boxes(predictions[ranked, 1:], make_anchors(width, height)[ranked])
        decoded = np.clip(decoded / [width, height, width, height], 0, 1).astype(np.float32)
        kept = suppress_overlaps(decoded, _NMS_IOU, self._count)
        # TensorRT needs a fixed shape.
        outputs = self._cvdt(features, np.resize(decoded[kept], (1, self._count, 4)))
        return Proposals(
            decoded[kept] * self._frame_size,
            expit(predictions[ranked[kept], 0]),
            np.stack([outputs[0], outputs[-1]], axis=1)[: len(kept)],
        )
