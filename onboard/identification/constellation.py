"""The likelihood of every yaw and pitch offset, given a frame's boxes and the building list.

A yaw offset shifts every azimuth alike, so each pair of building and box votes for one offset.
"""

import numpy as np
from scipy.fft import irfft, rfft

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry import boxes
from pilotage.onboard.identification.association import find_truncated_edges
from pilotage.onboard.identification.catalogue import MAX_RANGE_M, Catalogue
from pilotage.onboard.identification.projection import MIN_SIZE
from pilotage.onboard.identification.proposals import Proposals, suppress_overlaps
from pilotage.onboard.identification.view import View

YAW_STEP_DEG = 2.0
YAW_OFFSETS_DEG = np.arange(0, 360, YAW_STEP_DEG)
_MAX_BUILDINGS, _MAX_BOXES = 400, 24
_MIN_OBJECTNESS = 0.3
_CENTRE_SD, _TRUNCATION_SD = 0.15, 0.3  # of the box's size
_HEIGHT_PER_WIDTH = 0.35
_ATTITUDE_SD_DEG = 1.2
_CLUTTER_COUNT = 2.0  # boxes of unlisted buildings or of none, expected in any view
_LOG_SIZE_RANGE = 2.5
_DEPRESSION_STEP_DEG = 3.0


def score_constellation(
    catalogue: Catalogue, view: View, proposals: Proposals, pitches_deg: Array, scatter_m: float
) -> Array:
    """Return log-likelihoods (pitches, yaws) of offsets that are added to the view's attitude."""
    camera, position = view.camera, view.pose.position
    strong = np.flatnonzero(proposals.objectness >= _MIN_OBJECTNESS)
    chosen = strong[suppress_overlaps(proposals.boxes[strong], 0.3, _MAX_BOXES)]
    indices = catalogue.find_nearest(position[:2], _MAX_BUILDINGS, MAX_RANGE_M)
    indices = np.append(indices, catalogue.find_distant_landmarks(position[:2]))
    centres = catalogue.centres[indices]
    offsets = np.column_stack([centres, view.get_heights(centres)]) - position
    offsets[:, 2] -= 0.3 * view.includes_roofs * catalogue.heights_m[indices]
    ranges_m = np.maximum(np.linalg.norm(offsets, axis=1), 1)
    widths = 2 * catalogue.radii_m[indices] / ranges_m
    is_resolved = widths * camera.fx > MIN_SIZE * camera.width
    indices, offsets = indices[is_resolved], offsets[is_resolved]
    ranges_m, widths = ranges_m[is_resolved], widths[is_resolved]
    if not len(chosen) or not len(indices):
        return np.zeros((len(pitches_deg), len(YAW_OFFSETS_DEG)))
    azimuths, depressions = _compute_angles(offsets)

    directions = view.compute_directions(_locate_bases(view, proposals.boxes[chosen]))
    box_azimuths, box_depressions = _compute_angles(view.tilt_vectors(directions, pitches_deg))
    box_sizes = np.maximum(boxes.compute_sizes(proposals.boxes[chosen]), 2) / camera.fx
    position_sd_m = np.hypot(view.position_sd_m, scatter_m)
    is_cut = np.logical_or(*find_truncated_edges(camera, proposals.boxes[chosen]))
    extent_sds = _CENTRE_SD * box_sizes + is_cut * _TRUNCATION_SD * box_sizes[:, ::-1]
    own_variances = extent_sds**2 + np.radians(_ATTITUDE_SD_DEG) ** 2
    depression_sds = np.sqrt(
        own_variances[:, 1:]
        + (
            (view.height_sd_m * np.cos(depressions)) ** 2
            + (position_sd_m * np.sin(depressions)) ** 2
        )
        / ranges_m**2
    )
    scale_sds = np.hypot(catalogue.scale_sds[indices], 0.3)
    # Small buildings are seldom among the strongest boxes.
    detectability = np.clip(widths * camera.fx / camera.width / (4 * MIN_SIZE), 0, 1)
    size_fit = _normal_density(np.log(box_sizes[:, :1] / widths), scale_sds) * detectability
    weights = size_fit * _normal_density(box_depressions[..., None] - depressions, depression_sds)

    # (pitches, boxes, yaws): the votes, blurred by each box's deviation in azimuth.
    shape = (len(pitches_deg), len(chosen), len(YAW_OFFSETS_DEG))
    step = np.radians(YAW_STEP_DEG)
    bins = np.rint((azimuths - box_azimuths[..., None]) / step).astype(int) % shape[2]
    bins += shape[2] * np.arange(shape[0] * shape[1]).reshape(*shape[:2], 1)
    votes = np.bincount(bins.ravel(), weights.ravel(), np.prod(shape)).reshape(shape)
    inverse_ranges = (weights @ (1 / ranges_m)) / (weights.sum(axis=2) + 1e-30)
    azimuth_sds = np.sqrt(own_variances[:, 0] + (position_sd_m * inverse_ranges) ** 2)
    cosines = np.maximum(np.cos(box_depressions), 0.02)
    frequencies = np.arange(shape[2] // 2 + 1)
    transfer = np.exp(-0.5 * ((azimuth_sds / cosines)[..., None] * frequencies) ** 2)
    densities = irfft(rfft(votes) * transfer) / (step * cosines[..., None])

    counts, solid_angle = _count_in_view(view, azimuths, depressions, detectability, pitches_deg)
    ratios = np.maximum(densities, 0) * solid_angle * _LOG_SIZE_RANGE + _CLUTTER_COUNT
    ratios /= counts + _CLUTTER_COUNT
    is_building = 0.8 * np.minimum(proposals.objectness[chosen] / 0.7, 1)[:, None]
    return np.asarray(np.log(1 - is_building + is_building * ratios).sum(axis=1))


def _locate_bases(view: View, building_boxes: Array) -> Array:
    """Return where each building stands: its box's centre from above, its bottom from the side."""
    centres, sizes = boxes.compute_centres(building_boxes), boxes.compute_sizes(building_boxes)
    sines = np.maximum(-view.compute_directions(centres)[:, 2], 0)
    walls = _HEIGHT_PER_WIDTH * np.sqrt(np.maximum(1 - sines**2, 0))
    centres[:, 1] += sizes[:, 1] / 2 * walls / (walls + sines)
    return centres


def _normal_density(residuals: Array, sds: Array) -> Array:
    return np.asarray(np.exp(-0.5 * (residuals / sds) ** 2) / (np.sqrt(2 * np.pi) * sds))


def _compute_angles(vectors: Array) -> tuple[Array, Array]:
    """Return the azimuth and the depression, in radians."""
    east, north, up = np.moveaxis(vectors, -1, 0)
    return np.arctan2(east, north), np.arctan2(-up, np.hypot(east, north))


def _count_in_view(
    view: View, azimuths: Array, depressions: Array, weights: Array, pitches_deg: Array
) -> tuple[Array, float]:
    """Return the weight in view (pitches, yaws), and the solid angle of the ground in view."""
    yaw_step, depression_step = np.radians([YAW_STEP_DEG, _DEPRESSION_STEP_DEG])
    rows = np.arange(depression_step / 2, np.pi / 2, depression_step)[:, None]
    columns = np.radians(YAW_OFFSETS_DEG)
    east, north, up = np.cos(rows) * np.sin(columns), np.cos(rows) * np.cos(columns), -np.sin(rows)
    grid = np.stack(np.broadcast_arrays(east, north, up), axis=2, dtype=np.float32)
    is_in_view = view.camera.contains(view.project_offsets(grid))

    tilted = depressions + np.radians(pitches_deg)[:, None]
    cells = np.clip(tilted // depression_step, 0, len(rows) - 1).astype(int)
    cells = cells * len(columns) + np.rint(azimuths / yaw_step).astype(int) % len(columns)
    histograms = np.array([np.bincount(own, weights, is_in_view.size) for own in cells], np.float32)
    spectra = rfft(histograms.reshape(-1, *is_in_view.shape)) * rfft(is_in_view.astype("f4")).conj()
    counts = irfft(spectra.sum(axis=1))[:, None]
    return counts, float((is_in_view * np.cos(rows)).sum() * yaw_step * depression_step)
