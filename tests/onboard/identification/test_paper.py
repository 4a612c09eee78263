"""The method of Chen et al. 2018, against values worked out from its equations."""

from math import atan2, degrees, exp

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pilotage.ground.evaluation.naming_scores import RankScore
from pilotage.models.identification.cvdt import Cvdt, cross_view_pool
from pilotage.models.identification.triplets import compute_triplet_loss
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.formats.site import Building
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.identification.anchors import (
    FEATURE_CHANNELS,
    decode_boxes,
    encode_boxes,
    make_anchors,
)
from pilotage.onboard.identification.appearance import References
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.paper import (
    PaperScoring,
    compute_inverse_sigmoid,
    compute_spatial_distances,
)
from pilotage.onboard.identification.proposals import Proposals, Proposer, suppress_overlaps
from pilotage.onboard.inference.runtime import Runtime

CAMERA = Camera.from_hfov(1000, 600, 90)
BOX = [650.0, 200, 750, 300]  # its bottom centre is 200 px right of, and 300 px above, the drone
SOME_BOXES = st.lists(
    st.tuples(st.floats(0, 200), st.floats(0, 200), st.floats(10, 150), st.floats(10, 150)),
    min_size=1,
    max_size=20,
).map(lambda rows: np.array([[x, y, x + w, y + h] for x, y, w, h in rows]))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def test_angle_and_distance_terms_match_the_published_formulas():
    distances = compute_spatial_distances(CAMERA, 35, np.array([[50.0, 200]]), np.array([BOX]))
    assert distances["angle"].item() == pytest.approx((33.690 - 14.036) / 180, abs=1e-5)
    assert distances["x"].item() == pytest.approx(0.05 - 0.02 * 200 / 500)
    assert distances["y"].item() == pytest.approx(0.5 * 300 / 600 - 0.2)


def test_a_distance_becomes_a_similarity():
    similarities = compute_inverse_sigmoid(np.array([0, 0.5, 2, np.nan]))
    assert similarities == pytest.approx([1, 0.880797, 0.622459, 0.5], abs=1e-6)


def test_the_final_similarity_has_the_published_weights():
    building = Building("a", "Hall", np.array([[200.0, -50]]), None)  # ahead and right, facing east
    pose = Pose(np.array([0, 0, 35.0]), Attitude(0, -10, 90))
    references = References(np.tile([1.0, 0], (1, 4, 1)), np.array([np.nan]), {}, {})
    proposals = Proposals(
        np.array([[0.0, 0, 50, 590], BOX]), np.ones(2), np.array([[[0, 1]], [[0.6, 0.8]]])
    )
    assignment = PaperScoring(Catalogue([building]), references).assign_names(
        None,
        proposals,
        CameraPoseEstimate.from_telemetry(pose, CAMERA, TerrainModel.from_prior()),
        0,
    )
    angle = (degrees(atan2(200, 300)) - degrees(atan2(50, 200))) / 180
    assert assignment.similarities[0, 1] == pytest.approx(
        0.4 * sigmoid(1 / (0.4**2 + 0.8**2))
        + 0.315 * sigmoid(1 / angle)
        + 0.437 * (sigmoid(1 / 0.042) + sigmoid(1 / 0.05))
    )
    assert assignment.matches[0].box.tolist() == BOX


def test_triplet_loss_has_a_margin_of_0_5():
    positive = torch.tensor([[3.0, 4], [3, 4], [3, 4]])
    negative = torch.tensor([[0, 4], [0, 5.25], [0, 6]])
    assert compute_triplet_loss(torch.zeros(2), positive, negative).tolist() == [1.5, 0.25, 0]


@pytest.mark.parametrize(
    ("present", "upper_stream", "lower_stream"),
    [
        ([1, 1, 1], [6, 1], [4, 14]),
        ([1, 0, 1], [2, 2], [8, 8]),
        ([0, 1, 0], [10, 0], [0, 20]),
    ],
)
def test_cross_view_pooling_averages_matching_halves(present, upper_stream, lower_stream):
    aerial, ground, street = torch.tensor([[2.0, 2], [10, 20], [8, 8]]).view(3, 1, 1, 2, 1)
    pooled = cross_view_pool(aerial, ground, street, torch.tensor([present]).float())
    assert pooled.view(2, 2).tolist() == [upper_stream, lower_stream]


@pytest.mark.parametrize("pooling", ["cross-view", "max", "single"])
@torch.no_grad()
def test_streams_share_weights_and_a_missing_view_has_no_effect(pooling):
    torch.manual_seed(0)
    network, views = Cvdt(pooling).eval(), torch.randn(4, 1, FEATURE_CHANNELS, 6, 6)
    alone = network.embed_building(*views[:3], torch.tensor([[1.0, 0, 0]]))
    assert torch.allclose(alone, network.embed_photos(views[0]), atol=1e-6)
    whole = network.embed_building(*views[:3], torch.ones(1, 3))
    other_street = network.embed_building(*views[[0, 1, 3]], torch.ones(1, 3))
    assert torch.allclose(whole, other_street) == (pooling == "single")


@torch.no_grad()
def test_max_pooling_ignores_the_order_of_views():
    torch.manual_seed(0)
    views, present = torch.randn(3, 1, FEATURE_CHANNELS, 6, 6), torch.ones(1, 3)
    for pooling in ("max", "cross-view"):
        network = Cvdt(pooling).eval()
        embeddings = [network.embed_building(*v, present) for v in (views, views.flip(0))]
        assert torch.allclose(*embeddings, atol=1e-6) == (pooling == "max")


def test_box_regression_matches_faster_rcnn():
    offsets = encode_boxes(np.array([[10.0, 0, 50, 20]]), np.array([[0.0, 0, 20, 40]]))
    assert offsets[0] == pytest.approx([1, -0.25, np.log(2), np.log(0.5)])


@given(SOME_BOXES)
def test_offsets_decode_to_their_boxes(targets):
    references = make_anchors(64, 64)[: len(targets)]
    assert decode_boxes(encode_boxes(targets, references), references) == pytest.approx(
        targets, abs=1e-3
    )


@given(SOME_BOXES)
def test_suppression_drops_just_what_a_better_box_covers(ranked):
    kept = suppress_overlaps(ranked, 0.3, 200)
    for index, overlaps in enumerate(boxes.compute_iou(ranked, ranked)):
        assert (index in kept) == all(overlaps[k] <= 0.3 for k in kept if k < index)


def test_the_rpn_gives_200_proposals_that_cover_the_buildings(aircraft):
    camera = aircraft.plan.camera
    proposals = Proposer(camera, Runtime()).propose_boxes(
        ImagePyramid(aircraft.capture_frame(3), camera)
    )
    truth = np.array([label.box for label in aircraft.compute_labels(3) if label.is_scored])
    assert len(proposals.boxes) == 200
    assert (boxes.compute_iou(truth, proposals.boxes).max(axis=1) >= 0.3).mean() > 0.9


def test_mean_average_precision_and_accuracy_at_k_follow_the_ranks():
    truth, near, far = np.array([[0, 0, 10, 10], [0, 0, 10, 3], [0, 0, 10, 2.9]])
    score = RankScore()
    for ranked in ([truth, far], [far, far, far, near], [far]):
        score.add_ranking(np.array(ranked), truth)
    assert score.mean_ap == pytest.approx((1 + 1 / 4) / 3)
    assert (score.compute_accuracy(1), score.compute_accuracy(5)) == (1 / 3, 2 / 3)
