"""The default scoring on synthetic scenes."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.onboard.formats.site import Building
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.identification.appearance import References
from pilotage.onboard.identification.association import compute_marginals
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.fusion import Fusion
from pilotage.onboard.identification.probability import MIN_NAME_PROBABILITY
from pilotage.onboard.identification.proposals import Proposals

CAMERA = Camera.from_hfov(1280, 720, 75)
SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def make_block(east, north, half_m=12, height_m=12):
    return Building(f"{east},{north}", "", np.array([east, north]) + half_m * SQUARE, height_m)


def make_point(building):
    return replace(building, outline=building.outline.mean(axis=0)[None], height_m=None)


def make_estimate(yaw_deg=0, pitch_deg=-25, camera=CAMERA, north_m=0):
    pose = Pose(np.array([0, north_m, 70.0]), Attitude(0, pitch_deg, yaw_deg))
    return CameraPoseEstimate.from_telemetry(pose, camera, TerrainModel.from_prior())


def make_map_estimate(**options):
    deviations = {"position_sd_m": 1.5, "yaw_sd_deg": 0.3, "pitch_sd_deg": 0.3}
    return replace(make_estimate(**options), is_from_map=True, **deviations)


def compute_true_boxes(buildings, estimate=None):
    estimate = estimate or make_estimate()
    corners = [[[*c, up] for c in b.outline for up in (0, b.height_m)] for b in buildings]
    pixels = estimate.camera.project(estimate.pose.to_optical(np.array(corners)))
    return np.hstack([pixels.min(axis=1), pixels.max(axis=1)])


class FusionRig:
    def __init__(self, buildings, references=None):
        self.buildings, self.catalogue = buildings, Catalogue(buildings)
        self.fusion = Fusion(self.catalogue, references or References.make_empty(len(buildings)))

    def name_boxes(self, detected, estimate, time_s=0, embeddings=None):
        proposals = Proposals.from_boxes(np.reshape(detected, (-1, 4)), 0.7)
        if embeddings is not None:
            proposals = replace(proposals, embeddings=embeddings)
        self.assignment = self.fusion.assign_names(None, proposals, estimate, time_s)
        indices = self.assignment.projected.indices
        return {self.buildings[indices[m.row]].id: m.box for m in self.assignment.matches}


def assert_named(named, buildings, true_boxes, min_iou=0.6):
    for building, box in zip(buildings, true_boxes, strict=True):
        assert boxes.compute_iou(named[building.id][None], box[None]) > min_iou


TOWN = [
    make_block(*centre)
    for centre in ((-60, 150), (-10, 190), (55, 130), (90, 260), (-95, 300), (5, 105), (20, 310))
]
TRUE_BOXES = compute_true_boxes(TOWN)


@pytest.mark.parametrize(("yaw_deg", "pitch_deg"), [(0, -25), (20, -25), (-17, -31), (140, -25)])
@pytest.mark.parametrize("as_points", [False, True])
def test_heading_and_pitch_errors_are_solved_with_the_names(yaw_deg, pitch_deg, as_points):
    rig = FusionRig(list(map(make_point, TOWN)) if as_points else TOWN)
    named = rig.name_boxes(TRUE_BOXES[::-1], make_estimate(yaw_deg, pitch_deg))
    assert_named(named, TOWN, TRUE_BOXES)
    assert all(MIN_NAME_PROBABILITY <= match.score <= 1 for match in rig.assignment.matches)


def test_projection_follows_the_camera_of_the_pose_estimate():
    rig = FusionRig(TOWN)
    rig.name_boxes(TRUE_BOXES, make_map_estimate())
    zoomed = make_map_estimate(camera=Camera.from_hfov(1280, 720, 62))
    true_boxes = compute_true_boxes(TOWN, zoomed)
    assert_named(rig.name_boxes(true_boxes, zoomed, 1), TOWN, true_boxes)


def test_an_ambiguous_heading_gives_boxes_without_names():
    ring = [
        make_block(150 * np.sin(a), 150 * np.cos(a), 6, 6) for a in np.radians(range(0, 360, 15))
    ]
    rig = FusionRig(list(map(make_point, ring)))
    true_boxes = compute_true_boxes(ring[-2:] + ring[:3])
    assert rig.name_boxes(true_boxes, replace(make_estimate(7.5), yaw_sd_deg=25)) == {}
    assert len(rig.assignment.unnamed) == 5


def test_an_unlisted_building_gets_a_box_without_a_name():
    rig = FusionRig(list(map(make_point, TOWN[1:])))
    assert_named(rig.name_boxes(TRUE_BOXES, make_estimate()), TOWN[1:], TRUE_BOXES[1:])
    (unnamed,) = rig.assignment.unnamed
    assert unnamed.box == pytest.approx(TRUE_BOXES[0], abs=0.1)


def test_no_box_gets_two_names():
    duplicate = replace(make_point(TOWN[0]), id="twin")
    named = FusionRig([*TOWN, duplicate]).name_boxes(TRUE_BOXES, make_estimate())
    assert set(named) == {building.id for building in TOWN}


def test_hidden_buildings_and_those_behind_the_camera_get_no_name():
    tower, hidden, behind = (
        make_block(45, 180, 14, 55),
        make_block(60, 240, 6, 6),
        make_block(0, -150),
    )
    visible = [*TOWN[:3], tower]
    named = FusionRig([*visible, hidden, behind]).name_boxes(
        compute_true_boxes(visible), make_map_estimate()
    )
    assert set(named) == {building.id for building in visible}


def test_a_name_survives_a_missed_detection_without_flicker():
    rig = FusionRig(list(map(make_point, TOWN)))
    for frame in range(30):
        is_missed = frame % 3 == 2
        named = rig.name_boxes(TRUE_BOXES[is_missed:], make_estimate(), frame / 30)
        assert_named(named, TOWN, TRUE_BOXES)


def test_frames_without_boxes_or_buildings_give_no_names():
    rig = FusionRig(list(map(make_point, TOWN)))
    assert rig.name_boxes([], make_estimate()) == {}
    assert rig.name_boxes(TRUE_BOXES, make_estimate(north_m=9000), 10) == {}
    assert rig.name_boxes([], make_estimate(pitch_deg=40, north_m=9000), 11) == {}


def test_the_size_of_a_bare_point_is_learnt_in_flight():
    rig = FusionRig(list(map(make_point, TOWN)))
    initial_error = np.abs(np.log(rig.catalogue.radii_m / 12)).mean()
    for time_s in range(6):
        estimate = make_estimate(north_m=12 * (time_s - 5))
        rig.name_boxes(compute_true_boxes(TOWN, estimate), estimate, time_s)
    assert np.abs(np.log(rig.catalogue.radii_m / 12)).mean() < 0.6 * initial_error


def test_sizes_learnt_under_an_abandoned_heading_are_discarded():
    decoys = [make_block(*-block.outline.mean(axis=0), half_m=6, height_m=6) for block in TOWN[:5]]
    rig = FusionRig(list(map(make_point, TOWN + decoys)))
    initial_radii_m = rig.catalogue.radii_m.copy()
    estimate = make_estimate(180)
    rig.name_boxes(compute_true_boxes(decoys, estimate), estimate)
    assert not np.allclose(rig.catalogue.radii_m[7:], initial_radii_m[7:])
    for time_s in range(60, 600, 60):
        named = rig.name_boxes(TRUE_BOXES, estimate, time_s)
    assert_named(named, TOWN, TRUE_BOXES)
    assert rig.catalogue.radii_m[7:] == pytest.approx(initial_radii_m[7:])


def test_names_in_a_repeating_row_survive_a_jump_of_the_terrain_estimate():
    row = [make_block(0, north, 6, 6) for north in range(130, 330, 30)]
    rig, true_boxes = FusionRig(row), compute_true_boxes(row)
    for frame in range(10):
        rig.name_boxes(true_boxes, make_map_estimate(), frame / 10)
    raised = replace(make_map_estimate(), terrain=replace(TerrainModel.from_prior(), level_m=12))
    assert_named(rig.name_boxes(true_boxes, raised, 1), row, true_boxes, min_iou=0.3)


def test_boxes_stay_on_their_buildings_when_the_pose_estimate_is_corrected():
    rig = FusionRig(TOWN)
    for frame in range(5):
        rig.name_boxes(TRUE_BOXES, make_map_estimate(pitch_deg=-22), frame / 10)
    assert_named(rig.name_boxes(TRUE_BOXES, make_map_estimate(), 0.5), TOWN, TRUE_BOXES, 0.8)


def test_a_building_that_leaves_the_frame_gets_no_sliver():
    rig = FusionRig(TOWN)
    for frame, yaw_deg in enumerate(np.arange(0, 25, 0.25)):
        estimate = make_map_estimate(yaw_deg=yaw_deg)
        visible = boxes.clip(compute_true_boxes(TOWN, estimate), CAMERA.width, CAMERA.height)
        named = rig.name_boxes(visible[boxes.compute_areas(visible) > 0], estimate, frame / 100)
        assert all(boxes.compute_sizes(box).min() > 6 for box in named.values())
    assert TOWN[0].id not in named


@pytest.mark.parametrize("is_swapped", [False, True])
def test_drone_photos_decide_between_buildings_that_geometry_cannot(is_swapped):
    pair = [make_block(-9, 150, 7), make_block(9, 150, 7)]
    listed = [replace(make_point(make_block(0, 150 + n)), id=b.id) for n, b in enumerate(pair)]
    others, photos = TOWN[2:5], np.eye(5, dtype=np.float32)
    references = replace(
        References.make_empty(5, 5), drone_embeddings={0: photos[:1], 1: photos[1:2]}
    )
    shown = [*(pair[::-1] if is_swapped else pair), *others]
    true_boxes = compute_true_boxes(shown)
    named = FusionRig([*listed, *map(make_point, others)], references).name_boxes(
        true_boxes, make_estimate(), embeddings=np.stack([photos, photos], axis=1)
    )
    assert_named(named, pair, true_boxes[:2], min_iou=0.3)


@given(st.integers(0, 10_000), st.integers(1, 6), st.integers(1, 6))
def test_marginals_give_each_building_and_box_at_most_one_partner(seed, rows, columns):
    odds = np.random.default_rng(seed).lognormal(0, 1.5, (rows, columns)).astype(np.float32)
    marginals = compute_marginals(odds, np.eye(columns, dtype=np.float32))
    assert marginals.min() >= 0
    assert marginals.sum(axis=1).max() <= 1
    assert marginals.sum(axis=0).max() <= 1.15  # belief propagation is stopped early


def test_marginals_are_exact_for_two_buildings_and_one_box():
    marginals = compute_marginals(np.array([[6], [3]], np.float32), np.ones((1, 1), np.float32))
    assert marginals.ravel() == pytest.approx([0.6, 0.3])
