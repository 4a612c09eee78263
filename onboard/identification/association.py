"""The probability that each building is each tracked box, or none of them."""

from dataclasses import dataclass

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.identification.box_tracker import Tracks
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.projection import ProjectedBuildings

# By `SizeSource`: deviations of a box's log aspect, and of its centre as a share of its size.
_ASPECT_SDS = np.array([0.22, 0.35, 0.35])
_CENTRE_SDS = np.array([0.07, 0.1, 0.1])
_WALL_HEIGHT_SD = 0.7  # of its logarithm, where the list gives no height
_PIXEL_SD = 0.003  # of the frame's width
_BORDER = 0.01  # of the frame's width; a box that ends this near an edge may be truncated
_DETECTION_GAIN, _OBJECTNESS_EXPONENT = 0.5, 2.0
_ITERATION_COUNT = 5


@dataclass(frozen=True)
class Comparison:
    """Every building against every track: (buildings, tracks), after an axis for x and y."""

    residuals: Array  # the track's centre minus the projected centre, in pixels
    variances: Array  # of those residuals under an exact pose and list
    log_scales: Array  # of the track over the projected box
    gains: Array  # the likelihood ratio against clutter, apart from position

    def compute_ratios(self, means: Array, variances: Array) -> Array:
        """Likelihood ratios, given the (2, buildings) distribution of the projection's error."""
        totals = self.variances + variances[..., None].astype(np.float32)
        squares = (self.residuals - means[..., None].astype(np.float32)) ** 2 / totals
        densities = compute_student_kernel(squares[0] + squares[1])
        return np.asarray(self.gains * densities / np.sqrt(totals[0] * totals[1]))


def compute_student_kernel(squared_distances: Array) -> Array:
    """Student's t in two dimensions with four degrees of freedom, 1 at zero."""
    inverse = 1 / (1 + squared_distances / 4)
    return np.asarray(inverse * inverse * inverse)


def compute_student_density(residuals: Array, sds: Array | float) -> Array:
    """Student's t in one dimension with five degrees of freedom, up to a constant factor."""
    return np.asarray(compute_student_kernel(0.8 * (residuals / sds) ** 2) / sds)


def find_truncated_edges(camera: Camera, clipped: Array) -> tuple[Array, Array]:
    """Return (n, 2) masks of the boxes that touch the left or top, and the right or bottom."""
    border_px = _BORDER * camera.width
    return clipped[:, :2] < border_px, clipped[:, 2:] + border_px > [camera.width, camera.height]


def compare_boxes(
    camera: Camera, catalogue: Catalogue, projected: ProjectedBuildings, tracks: Tracks
) -> Comparison:
    """Compare positions and sizes. A truncated track is extended to the size that is expected.

    The more of a box is wall of unknown height, the more its bottom edge and its width count.
    """
    indices = projected.indices
    size_sources = catalogue.size_sources[indices]
    wall_shares = (
        catalogue.compute_wall_shares(indices, projected.offsets) * ~catalogue.has_height[indices]
    )
    expected_sizes = (
        np.maximum(boxes.compute_sizes(projected.boxes), 2).T[..., None].astype(np.float32)
    )
    starts, ends = tracks.boxes.T.reshape(2, 2, 1, len(tracks.boxes)).astype(np.float32)
    sizes = np.maximum(ends - starts, 2)
    is_cut_at_start, is_cut_at_end = (
        is_cut.T[:, None] for is_cut in find_truncated_edges(camera, tracks.boxes)
    )
    is_cut = is_cut_at_start | is_cut_at_end
    scale_sds, aspect_sds, centre_sds, wall_shares = np.array(
        [
            catalogue.scale_sds[indices],
            np.hypot(_ASPECT_SDS[size_sources], _WALL_HEIGHT_SD * wall_shares),
            _CENTRE_SDS[size_sources],
            wall_shares,
        ],
        np.float32,
    )[..., None]

    # An axis that is whole gives the scale of the one that is cut.
    growth = np.log(sizes / expected_sizes)
    trust = scale_sds**2 / (scale_sds**2 + aspect_sds**2)
    implied = trust * np.where(is_cut, np.maximum(growth, 0), growth)[::-1]
    growth = np.where(is_cut, np.maximum(growth, implied), growth)
    whole_sizes = expected_sizes * np.exp(growth)
    extensions = whole_sizes - sizes
    sides = is_cut_at_end.astype(np.float32) - is_cut_at_start
    centres = (starts + ends + sides * extensions) / 2
    hidden_sds = is_cut * aspect_sds / 2 * np.minimum(whole_sizes, 2 * extensions + sizes / 2)

    residuals = centres - boxes.compute_centres(projected.boxes).T[..., None].astype(np.float32)
    residuals[1] += wall_shares * (whole_sizes[1] - expected_sizes[1]) / 2
    log_scales = (growth[0] + (1 - wall_shares) * growth[1]) / (2 - wall_shares)
    size_densities = compute_student_density(log_scales, scale_sds)
    size_densities *= compute_student_density(growth[0] - growth[1], aspect_sds)
    detection = _DETECTION_GAIN * tracks.objectness.astype(np.float32) ** _OBJECTNESS_EXPONENT
    return Comparison(
        residuals,
        (centre_sds * whole_sizes) ** 2 + hidden_sds**2 + (_PIXEL_SD * camera.width) ** 2,
        log_scales,
        size_densities * (detection * sizes[0] * sizes[1]),
    )


def compute_conflicts(tracks: Tracks) -> Array:
    """(tracks, tracks) in 0-1: how far two boxes exclude each other as different buildings."""
    return np.clip((tracks.overlaps - 0.2) / 0.35, 0, 1)


def compute_marginals(odds: Array, conflicts: Array) -> Array:
    """Solve the one-to-one association by loopy belief propagation (Williams and Lau, 2014).

    `odds` (buildings, tracks) are against the building having no box, which takes the remainder
    of each returned row.
    """
    messages = np.ones_like(odds)
    claimed, unclaimed = odds @ conflicts, 1 - conflicts
    for _ in range(_ITERATION_COUNT):
        claims = claimed / (1 + (odds * messages) @ unclaimed)
        messages = 1 / (1 + np.maximum(claims.sum(axis=0, dtype=float) - claims, 0)).astype("f4")
    weights = odds * messages
    return np.asarray(weights / (1 + weights.sum(axis=1, keepdims=True)))
