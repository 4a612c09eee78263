"""The same-place test: is a tilted view of one year the same place as a map of another?"""

import cv2
import numpy as np
import torch

from pilotage.models.augment import augment_colours
from pilotage.models.dual.place import MARGIN, PlaceNetwork
from pilotage.models.training import stack_images
from pilotage.onboard.arrays import Image
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.localization.matching.constants import BLANK
from pilotage.onboard.localization.matching.tile_retrieval import PLACE_PX

_CAMERA = Camera.from_hfov(PLACE_PX, PLACE_PX, 45)


def create_test_pair(years: list[Image], rng: np.random.Generator) -> tuple[Image, Image]:
    """Return one year from any heading and up to 45 degrees of tilt, and another from nadir."""
    view, tile = (downscale_image(years[i], 128, 128) for i in rng.permutation(len(years))[:2])
    attitude = Attitude(0, rng.uniform(-90, -45), rng.uniform(0, 360))
    target = np.append(rng.uniform(-8, 8, 2), 0)
    pose = Pose(target - attitude.optical_to_world[:, 2] * rng.uniform(95, 150), attitude)
    corners = np.array([[0, 0], [127, 0], [127, 127], [0, 127]], np.float32)
    ground_points = np.insert((corners - 63.5) * [1, -1], 2, 0, axis=1)
    homography = cv2.getPerspectiveTransform(
        corners, _CAMERA.project(pose.to_optical(ground_points)).astype(np.float32)
    )
    view = cv2.warpPerspective(
        augment_colours(view, rng), homography, (PLACE_PX,) * 2, borderValue=[BLANK] * 3
    )
    return view, augment_colours(downscale_image(tile, PLACE_PX, PLACE_PX), rng)


@torch.no_grad()
def measure_same_place_accuracy(
    network: PlaceNetwork, places: list[list[Image]], round_count: int = 10
) -> float:
    """Return the accuracy over equal numbers of matching and non-matching pairs."""
    rng, is_correct = np.random.default_rng(0), []
    for _ in range(round_count):
        pairs = [create_test_pair(places[i], rng) for i in rng.permutation(len(places))]
        views, maps = (stack_images(list(images)) for images in zip(*pairs, strict=True))
        distance = network.eval().compute_distances(views, maps)
        is_correct += [distance.diag() < MARGIN / 2, distance.roll(1, 0).diag() >= MARGIN / 2]
    return float(torch.cat(is_correct).float().mean())
