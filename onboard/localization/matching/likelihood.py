"""How much more likely a fit is at the right location than at a wrong one."""

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.localization.matching.correspondences import (
    SEARCH_RADIUS_CELLS,
    Correspondences,
)

# Fitted to the upper tail of wrong locations, in real and rendered flights. They belong to the
# shipped weights: `python -m benchmarks.integrity wrong_maps` counts the false fixes.
_SLOPE, _NEUTRAL_SCORE = 4.8, 0.98
_CHANCE_FACTOR = 2.0  # a fit moves to wherever the most patches agree
_MIN_TOTAL_CONFIDENCE = 0.3  # added, so that a view without confidence scores 0 and not 0/0


def compute_agreement(matches: Correspondences, squared_residuals: Array) -> Array:
    """From 0 to 1: how well each correspondence agrees with the fitted pose."""
    return np.asarray(np.exp(-squared_residuals / 2) * (matches.confidence > 0))


def compute_log_likelihood_ratio(
    matches: Correspondences, agreement: Array, tolerance_areas: Array
) -> float:
    """It is linear in the agreement beyond chance, summed and divided by the weights' norm.

    `tolerance_areas` is the integral of each patch's agreement over its shifts, in cells. An
    oblique view tolerates a long range error, so its patches often agree by chance.
    """
    chance = np.minimum(_CHANCE_FACTOR * tolerance_areas / (2 * SEARCH_RADIUS_CELLS - 1) ** 2, 1)
    variance = (matches.confidence.sum() + _MIN_TOTAL_CONFIDENCE) / matches.independence
    score = np.sqrt(matches.confidence) @ (agreement - chance) / np.sqrt(variance)
    return float(_SLOPE * (score - _NEUTRAL_SCORE))
