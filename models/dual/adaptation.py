"""`pilotage train adapt`: tune the view branch to one camera and its ground."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from pilotage.ground.flights.opening import open_flight
from pilotage.ground.flights.overrides import ReplayOverrides
from pilotage.models.dual.flight_views import FlightView, collect_flight_views
from pilotage.models.dual.loss import compute_matching_loss
from pilotage.models.dual.network import DescriptorBranch, DualNetwork
from pilotage.models.dual.registration import (
    MAP_PX,
    VIEW_PX,
    Encoder,
    RegisteredView,
    check_windows,
    fill_blank,
    reduce_mask,
)
from pilotage.models.dual.sensors import simulate_sensor
from pilotage.models.dual.tensor_ops import make_grid
from pilotage.models.quantization import quantize_network
from pilotage.models.run import TrainingRun
from pilotage.models.training import fit, mixed_precision, stack_images
from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import open_site
from pilotage.onboard.geometry.raster import get_cell_indices
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.localization.matching.constants import BLANK, CELL_PX
from pilotage.onboard.utils.atomic import replace_atomically
from pilotage.onboard.utils.progress import Progress

_STEP_COUNT, _BATCH_SIZE, _LEARNING_RATE = 600, 8, 1e-4
_CROP_PX, _MAP_CROP_PX = 128, 192
_TARGET_SD_PX = 4.0  # relief and parallax, which registration to level ground leaves
_TEST_SHARE = 0.3
_TEST_WINDOW_PX = 32
_MIN_VIEW_COVERAGE = 0.05
_MIN_TEST_VIEW_COUNT, _MIN_TEST_WINDOW_COUNT = 3, 30
_MIN_GAIN_IN_STANDARD_ERRORS = 1.65
_CALIBRATION_VIEW_COUNT = 32


def split_by_ground(views: list[FlightView]) -> tuple[list[RegisteredView], list[RegisteredView]]:
    """Return training and test views, masked to the two sides of a line across the flight.

    A split by frames would test on learnt ground wherever the frames overlap.
    """
    pixels = get_cell_indices(VIEW_PX, VIEW_PX)
    centres = np.array([view.grid.to_world(np.full(2, VIEW_PX / 2)) for view in views])
    axis = np.linalg.svd(centres - centres.mean(axis=0), full_matrices=False).Vh[0]
    axis = axis * np.sign(axis[np.abs(axis).argmax()])
    boundary = np.quantile(centres @ axis, 1 - _TEST_SHARE)
    training: list[RegisteredView] = []
    test: list[RegisteredView] = []
    for flight_view in views:
        is_test = flight_view.grid.to_world(pixels) @ axis > boundary
        for subset, is_inside in (training, ~is_test), (test, is_test):
            mask = flight_view.view.mask * is_inside
            if mask.mean() > 255 * _MIN_VIEW_COVERAGE:
                subset.append(replace(flight_view.view, mask=mask))
    return training, test


def count_correct_windows(encoder: Encoder, views: list[RegisteredView]) -> Array:
    """Return (views, 2): the numbers of correctly matched windows and of all windows."""
    origin_px, counts = np.full(2, (MAP_PX - VIEW_PX) // 2), []
    for view in views:
        descriptors = encoder.encode_view(view.image, view.mask)
        map_descriptors = encoder.encode_map(view.map_image)
        is_correct = check_windows(descriptors, map_descriptors, _TEST_WINDOW_PX, origin_px)
        counts.append([is_correct.sum(), len(is_correct)])
    return np.array(counts).reshape(-1, 2)


def is_improvement(before: Array, after: Array) -> bool:
    """A one-sided paired test over views, on the results of `count_correct_windows`."""
    gains = after[:, 0] - before[:, 0]
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(gains.mean() > _MIN_GAIN_IN_STANDARD_ERRORS * standard_error)


@torch.no_grad()
def predict_confidence(branch: DescriptorBranch, views: list[RegisteredView]) -> Tensor:
    """Return the confidence of every visible cell of `views`."""
    cells = []
    for view in views:
        confidence = branch.eval()(stack_images([fill_blank(view.image, view.mask)]))[1]
        cells.append(confidence[0, 0][torch.as_tensor(reduce_mask(view.mask))])
    return torch.cat(cells)


@torch.no_grad()
def limit_confidence(branch: DescriptorBranch, views: list[RegisteredView], limit: float) -> None:
    """Lower the confidence bias until the mean over `views` is at most `limit`.

    Scores at wrong places grow with confidence, and the localizer's thresholds are fixed.
    """
    logits = predict_confidence(branch, views).logit(1e-6)

    def compute_excess(shift: float) -> float:
        return (logits + shift).sigmoid().mean().item() - limit

    if compute_excess(0) > 0 and branch.confidence_head.bias is not None:
        branch.confidence_head.bias += brentq(compute_excess, -30, 0)


def _sample_crop(
    view: RegisteredView, rng: np.random.Generator
) -> tuple[Image, Array, Image, Array]:
    """Return a crop, its mask, a map crop around it, and the x, y of the first on the second."""
    arrays = [view.image, view.mask, view.map_image]
    turn_count, is_mirrored = int(rng.integers(4)), rng.random() < 0.5
    image, mask, map_image = (np.rot90(a[::-1] if is_mirrored else a, turn_count) for a in arrays)
    centre = rng.choice(np.argwhere(mask[::CELL_PX, ::CELL_PX])) * CELL_PX
    corner = np.clip(centre - _CROP_PX // 2 + rng.integers(-8, 9, 2), 0, VIEW_PX - _CROP_PX)
    origin = rng.integers(0, _MAP_CROP_PX - _CROP_PX, 2)
    map_corner = corner + (MAP_PX - VIEW_PX) // 2 - origin

    def crop_array(array: Array, top_left: Array, size: int) -> Array:
        return np.ascontiguousarray(array[top_left[0] :, top_left[1] :][:size, :size])

    return (
        crop_array(image, corner, _CROP_PX),
        crop_array(mask, corner, _CROP_PX),
        crop_array(map_image, map_corner, _MAP_CROP_PX),
        origin[::-1],
    )


def _compute_adaptation_loss(
    network: DualNetwork, encoder: Encoder, views: list[RegisteredView], rng: np.random.Generator
) -> Tensor:
    crops = [_sample_crop(views[i], rng) for i in rng.integers(len(views), size=_BATCH_SIZE)]
    images, masks, map_images, origins = zip(*crops, strict=True)
    batch = stack_images(list(images))
    batch = torch.where(torch.rand(_BATCH_SIZE, 1, 1, 1) < 0.5, simulate_sensor(batch / 255), batch)
    batch = torch.where(torch.as_tensor(np.stack(masks))[:, None] > 0, batch, BLANK)
    with mixed_precision():
        descriptors, confidence = network.view(batch)
    map_descriptors = torch.as_tensor(np.stack(list(map(encoder.encode_map, map_images))))

    cell_centres = make_grid(_CROP_PX // CELL_PX) * CELL_PX + (_CROP_PX - 1) / 2
    targets = cell_centres + torch.as_tensor(np.stack(origins))[:, :, None, None]
    is_visible = torch.as_tensor(np.stack(list(map(reduce_mask, masks))))[:, None]
    targets = torch.where(is_visible, targets, torch.nan)
    return compute_matching_loss(descriptors * confidence, map_descriptors, targets, _TARGET_SD_PX)


def adapt_view_branch(
    run: TrainingRun, flight_path: Path, site_directory: Path, progress: Progress
) -> str:
    """Replace the view branch in `run.out` if it improves on held-out ground; return a report.

    The map branch stays as it is, so sites keep their descriptors.
    """
    initial_directory, network = run.start_from or run.out, DualNetwork()
    flight, site = open_flight(flight_path, ReplayOverrides()), open_site(site_directory)
    network.load(initial_directory)
    encoder = Encoder(initial_directory)
    views = collect_flight_views(flight, site, Runtime(initial_directory), encoder, progress)
    training, test = split_by_ground(views)
    before = count_correct_windows(encoder, test)
    window_count = int(before[:, 1].sum())
    if not training or len(test) < _MIN_TEST_VIEW_COUNT or window_count < _MIN_TEST_WINDOW_COUNT:
        raise PilotageError(
            f"{flight_path} covers too little ground to test on: {window_count} held-out windows, "
            f"and adaptation needs {_MIN_TEST_WINDOW_COUNT}; fly farther or higher"
        )

    samples = training[:: max(len(training) // _CALIBRATION_VIEW_COUNT, 1)]
    initial_confidence = predict_confidence(network.view, samples).mean().item()

    def compute_loss(rng: np.random.Generator) -> Tensor:
        return _compute_adaptation_loss(network, encoder, training, rng)

    with tempfile.TemporaryDirectory() as scratch:
        candidate = Path(scratch)
        # Evaluation mode keeps the batch norm statistics, which a small batch would distort.
        step_count = run.scale_count(_STEP_COUNT)
        fit(network.view.eval(), compute_loss, step_count, _LEARNING_RATE, candidate / "checkpoint")
        for path in initial_directory.glob("dual_map.*onnx"):
            shutil.copy(path, candidate)
        limit_confidence(network.view, samples, initial_confidence)
        network.export(candidate, sides=("view",))
        images = (fill_blank(view.image, view.mask) for view in samples)
        quantize_network(network.get_path(candidate, "view"), images)
        after = count_correct_windows(Encoder(candidate), test)
        if is_kept := is_improvement(before, after):
            for path in candidate.glob("*.onnx"):
                with replace_atomically(run.out / path.name) as staging_path:
                    shutil.copy(path, staging_path)
    conclusion = (
        f"Kept: use --weights {run.out}, or inference.weights."
        if is_kept
        else f"Not significantly better: {run.out} is unchanged."
    )
    return (
        f"Correct matches of {window_count} windows on held-out ground: "
        f"{before[:, 0].sum() / window_count:.1%} before, "
        f"{after[:, 0].sum() / window_count:.1%} after. {conclusion}"
    )
