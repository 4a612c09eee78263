import torch

from pilotage.models import naip
from pilotage.models.dual.place import (
    MARGIN,
    PlaceNetwork,
    compute_contrastive_loss,
    compute_place_loss,
    sample_place_pairs,
)
from pilotage.models.dual.same_place_test import measure_same_place_accuracy
from pilotage.onboard.inference.runtime import SHIPPED_WEIGHTS


def test_contrastive_loss_matches_the_published_formula():
    distance, is_same = torch.tensor([30.0, 30, 120]), torch.tensor([True, False, False])
    assert compute_contrastive_loss(distance, is_same).tolist() == [900, 4900, 0]


def test_place_loss_is_lowest_when_only_the_diagonal_is_near():
    separated = MARGIN * (1 - torch.eye(4))
    assert compute_place_loss(separated) < 0.001
    assert compute_place_loss(separated.roll(1, 0)) > 1


def test_training_pairs_have_the_network_input_shape(sampler):
    for images in sample_place_pairs(sampler, 4):
        assert images.shape == (4, 3, 96, 96)
        assert 0 <= images.min() < images.max() <= 255


def test_held_out_cities_are_disjoint_from_training(data_directory):
    training, held_out = (
        {paths[0].name.rsplit("_", 2)[0] for paths in naip.list_places(data_directory, is_held_out)}
        for is_held_out in (False, True)
    )
    assert training
    assert held_out
    assert not training & held_out


def test_shipped_weights_keep_their_same_place_accuracy(data_directory):
    network = PlaceNetwork()
    network.load(SHIPPED_WEIGHTS)
    places = naip.read_places(data_directory, held_out=True)
    assert measure_same_place_accuracy(network, places, round_count=4) > 0.81
