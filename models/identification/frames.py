"""Frames with building boxes: rendered, photographed, or warped from real overhead imagery."""

from dataclasses import dataclass

import cv2
import numpy as np

from pilotage.ground.evaluation.labels import LabelledImage
from pilotage.models.scenes import Scene
from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.formats.flight import read_image
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, make_yaw_rotation
from pilotage.simulator.rendering.renderer import RenderedFrame

_WIDTH, _HEIGHT = 640, 384
_MIN_SCORED_PX = 24


@dataclass(frozen=True)
class LabelledFrame:
    image: Image
    boxes: Array  # (n, 4)
    is_scored: Array  # (n,) bool; the other boxes are neither positives nor negatives
    building_ids: list[str]
    yaw_deg: float = 0.0


def _add_haze(rendered: RenderedFrame, rng: np.random.Generator) -> Image:
    visibility_m = np.exp(rng.uniform(np.log(600), np.log(20_000)))
    transmission = np.exp(-1 / (visibility_m * rendered.inverse_depth + 1e-6))[..., None]
    airlight = rng.uniform(150, 220) + np.array([12, 4, 0])
    return np.asarray(airlight + transmission * (rendered.image - airlight), np.uint8)


def choose_target(scene: Scene, rng: np.random.Generator) -> int:
    """Draw the index of a structure away from the scene's edge, in proportion to its area."""
    structures = scene.world.structures
    size_m = np.array([np.ptp(s.outline, axis=0).mean() for s in structures])
    from_centre_m = np.array([np.abs(s.outline).max() for s in structures])
    weights = size_m**2 * (from_centre_m < 0.6 * from_centre_m.max())
    return int(rng.choice(len(structures), p=weights / weights.sum()))


def render_frame(scene: Scene, target_index: int, rng: np.random.Generator) -> LabelledFrame:
    """Render one structure and its surroundings from a random heading, pitch and range."""
    structures = scene.world.structures
    outline = structures[target_index].outline
    pitch_deg = float(rng.choice([rng.uniform(-60, -18), rng.uniform(-90, -18)]))
    attitude = Attitude(rng.normal(0, 3), pitch_deg, rng.uniform(0, 360))
    range_m = np.ptp(outline, axis=0).mean() * np.exp(rng.uniform(np.log(1.5), np.log(8)))
    min_height_m = max(35, max(structure.height_m for structure in structures) + 10)
    height_m = max(range_m * np.sin(np.radians(-pitch_deg)), min_height_m)
    target = outline.mean(axis=0) + rng.normal(0, 0.15 * range_m, 2)
    pose = scene.aim_camera(target, height_m, attitude)
    camera = Camera.from_hfov(_WIDTH, _HEIGHT, rng.uniform(60, 85))
    rendered = scene.renderer.render(camera, pose)
    true_boxes = scene.renderer.compute_boxes(rendered, camera, pose)
    return LabelledFrame(
        _add_haze(rendered, rng),
        np.reshape([b.box for b in true_boxes], (-1, 4)),
        np.array([b.is_scored for b in true_boxes], bool),
        [structures[b.structure].id for b in true_boxes],
        attitude.yaw_deg,
    )


def warp_overhead(image: Image, outlines: Array, rng: np.random.Generator) -> LabelledFrame:
    """Rotate and foreshorten a north-up image. `outlines` is (n, corners, 2), in its pixels."""
    yaw_deg, scale = rng.uniform(0, 360), rng.uniform(0.8, 1.3) * _WIDTH / len(image)
    linear = np.diag([scale, scale * rng.uniform(0.5, 1)]) @ make_yaw_rotation(yaw_deg)
    shift = np.array([_WIDTH, _HEIGHT]) / 2 - linear @ np.array(image.shape[1::-1]) / 2
    corners = outlines @ linear.T + shift
    unclipped = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    clipped = boxes.clip(unclipped, _WIDTH, _HEIGHT)
    return LabelledFrame(
        cv2.warpAffine(image, np.column_stack([linear, shift]), (_WIDTH, _HEIGHT)),
        clipped,
        (boxes.compute_areas(clipped) > 0.6 * boxes.compute_areas(unclipped))
        & (boxes.compute_sizes(clipped).min(axis=1) > _MIN_SCORED_PX),
        [str(index) for index in range(len(outlines))],
        yaw_deg,
    )


def load_frame(labelled: LabelledImage) -> LabelledFrame:
    image = read_image(labelled.image)
    scale = _WIDTH / image.shape[1]
    return LabelledFrame(
        downscale_image(image, _WIDTH, max(round(len(image) * scale), 1)),
        np.reshape([label.box for label in labelled.labels], (-1, 4)) * scale,
        np.array([label.is_scored for label in labelled.labels], bool),
        [label.building_id for label in labelled.labels],
        labelled.sensors.attitude.heading_deg if labelled.sensors else 0.0,
    )
