"""The data and schedule of the two networks that match a view to the map."""

import copy
import logging
from concurrent.futures import Executor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pilotage.models import naip
from pilotage.models.dual.imagery import list_places, pack_imagery
from pilotage.models.dual.loss import compute_matching_loss
from pilotage.models.dual.network import DualNetwork
from pilotage.models.dual.pairs import (
    PairBatch,
    RenderedSampler,
    create_network_inputs,
    sample_overhead_pairs,
)
from pilotage.models.dual.place import PlaceNetwork, compute_place_loss, sample_place_pairs
from pilotage.models.dual.rendered import RenderedPairs, render_scene_pairs
from pilotage.models.dual.same_place_test import measure_same_place_accuracy
from pilotage.models.dual.sampler import ImagerySampler
from pilotage.models.dual.two_branch import TwoBranchNetwork
from pilotage.models.quantization import quantize_network
from pilotage.models.run import TrainingRun
from pilotage.models.training import BatchLoss, mixed_precision, select_device
from pilotage.models.workers import create_worker_pool
from pilotage.onboard.arrays import Image

log = logging.getLogger(__name__)

_DUAL_BATCH_SIZES, _PLACE_BATCH_SIZES = {"cuda": 256, "cpu": 16}, {"cuda": 512, "cpu": 48}
_DUAL_STEP_COUNT, _PLACE_STEP_COUNT = 4950, 1540
_SHARED_LEARNING_RATE, _SEPARATE_LEARNING_RATE, _WEIGHT_DECAY = 3e-3, 2e-4, 0.05
_SCENE_COUNT, _PAIRS_PER_SCENE = 66, 200
_RENDERED_SHARE = 0.3
_PLACE_LIMIT = 20_000  # scaled by `--effort`, so that a trial run does not read every image
_CALIBRATION_PAIR_COUNT = 64


def load_imagery(run: TrainingRun, executor: Executor) -> ImagerySampler:
    places = list_places(run.require_data_directory())
    index = np.random.default_rng(0).permutation(len(places))[: run.scale_count(_PLACE_LIMIT)]
    return ImagerySampler(pack_imagery([places[i] for i in index], executor), select_device())


def render_pairs(run: TrainingRun, executor: Executor) -> RenderedPairs:
    pair_count = min(_PAIRS_PER_SCENE, run.scale_count(_SCENE_COUNT * _PAIRS_PER_SCENE))
    render = partial(render_scene_pairs, run.require_data_directory(), pair_count)
    scenes = executor.map(render, range(run.scale_count(_SCENE_COUNT)))
    return RenderedPairs(*map(np.concatenate, zip(*scenes, strict=True)))


def _compute_pair_loss(network: DualNetwork, batch: PairBatch) -> Tensor:
    views, maps, targets = create_network_inputs(batch)
    with mixed_precision():
        descriptors, confidence = network.view(views)
        map_descriptors = network.map(maps)[0]
    return compute_matching_loss(descriptors * confidence, map_descriptors, targets)


def _to_images(batch: Tensor) -> list[Image]:
    return list(batch.permute(0, 2, 3, 1).round().byte().cpu().numpy())


def _fit_branches(
    run: TrainingRun, network: TwoBranchNetwork, compute_loss: BatchLoss, step_count: int
) -> None:
    """Train one branch on both sides, which doubles its examples; then each branch on its own."""
    fit = partial(run.fit, weight_decay=_WEIGHT_DECAY, uses_muon=True)
    shared, separate = f"{network.name}-shared", f"{network.name}-separate"
    if run.start_from:
        network.load(run.start_from)
    elif not run.get_checkpoint_path(separate).exists():
        fit(shared, network, compute_loss, step_count, _SHARED_LEARNING_RATE)
    if not run.siamese:
        network.map = copy.deepcopy(network.map)
    fit(separate, network, compute_loss, step_count // 11, _SEPARATE_LEARNING_RATE)
    network.export(run.out)


def train_dual(run: TrainingRun) -> None:
    device = select_device()
    batch_size = _DUAL_BATCH_SIZES[device.type]
    rendered_count = round(batch_size * _RENDERED_SHARE)
    with create_worker_pool() as executor:
        imagery = load_imagery(run, executor)
        rendered = RenderedSampler(render_pairs(run, executor), device)

    def compute_loss(rng: np.random.Generator) -> Tensor:
        first = sample_overhead_pairs(imagery, batch_size - rendered_count)
        second = rendered.sample_pairs(rendered_count, rng)
        batch = PairBatch(*(torch.cat(pair) for pair in zip(first, second, strict=True)))
        return _compute_pair_loss(network, batch)

    network = DualNetwork(siamese=run.siamese or not run.start_from)
    _fit_branches(run, network, compute_loss, _DUAL_STEP_COUNT)
    with device:
        inputs = create_network_inputs(sample_overhead_pairs(imagery, _CALIBRATION_PAIR_COUNT))
    for side, images in ("view", inputs[0]), ("map", inputs[1]):
        quantize_network(network.get_path(run.out, side), _to_images(images))


def train_place(run: TrainingRun) -> None:
    """Start from the trunk of the dual network in `run.out`, and log the same-place test."""
    batch_size = _PLACE_BATCH_SIZES[select_device().type]
    held_out = naip.read_places(run.require_data_directory(), held_out=True)
    network, dual = PlaceNetwork(siamese=run.siamese or not run.start_from), DualNetwork()
    dual.load(run.out)
    network.view.copy_trunk(dual.view)
    with create_worker_pool() as executor:
        imagery = load_imagery(run, executor)

    def compute_loss(_: np.random.Generator) -> Tensor:
        views, maps = sample_place_pairs(imagery, batch_size)
        return compute_place_loss(network.compute_distances(views, maps))

    _fit_branches(run, network, compute_loss, _PLACE_STEP_COUNT)
    accuracy = measure_same_place_accuracy(network, held_out)
    log.info("same-place test on %d held-out places: %.1f%%", len(held_out), 100 * accuracy)
