"""The probability that a name is right: a logistic model of the association's evidence.

`python -m benchmarks.naming_calibration` fits the coefficients.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from pilotage.onboard.arrays import Array

MIN_NAME_PROBABILITY = 0.5


class Evidence(NamedTuple):
    """One value for each building."""

    detection: Array  # probability that a box which overlaps the tag is this building
    projection: Array  # probability that it has no box, and its projection overlaps it
    visible_share: Array
    size: Array  # of the tag's shorter side, as a share of the frame's width
    objectness: Array
    scale_sd: Array  # of the logarithm of the building's size
    support: Array  # share of the frame's well-visible buildings that have a box
    pose_probability: Array

    def compute_features(self) -> Array:
        def compute_log_odds(probability: Array, limit: float) -> Array:
            return np.asarray(logit(np.clip(probability, limit, 1 - limit)))

        return np.column_stack(
            [
                np.ones(len(self.size)),
                compute_log_odds(self.detection + self.projection, 0.005),
                self.detection,
                np.minimum(self.visible_share, 0.6),
                np.log(np.clip(self.size, 0.005, 0.05) / 0.05),
                self.objectness,
                self.scale_sd,
                self.support,
            ]
        )


COEFFICIENTS = np.array([-2.16, 0.39, 3.29, 1.72, 0.6, 0.15, -1.93, 1.38])


def compute_probabilities(evidence: Evidence) -> Array:
    return np.asarray(evidence.pose_probability * expit(evidence.compute_features() @ COEFFICIENTS))
