"""The size of each bare point's building, learnt from the boxes that it takes over the flight."""

import numpy as np
from scipy.special import softmax

from pilotage.onboard.arrays import Array
from pilotage.onboard.identification.association import compute_student_density
from pilotage.onboard.identification.catalogue import Catalogue, SizeSource
from pilotage.onboard.identification.frame_solver import FrameSolution

_LOG_SCALES = np.linspace(-1.8, 1.8, 25, dtype=np.float32)  # relative to the initial radius
_VIEW_SD = 0.22  # of the log scale of one building's boxes, from view to view
_MIN_VISIBLE_SHARE = 0.4
_MAX_VIEW_LIKELIHOOD = 0.97  # the share of views in which a box shows the true size
_RETENTION = 0.9
# The RPN's errors in oblique views repeat from view to view, unlike its error on the map.
_MAPPED_WEIGHT = 0.4


class SizeModel:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._initial_radii_m = catalogue.radii_m.copy()
        self._initial_sds = catalogue.scale_sds.copy()
        self._evidence: dict[int, Array] = {}

    def reset(self) -> None:
        """Discard the evidence, and restore the catalogue's initial sizes."""
        indices = list(self._evidence)
        self._catalogue.radii_m[indices] = self._initial_radii_m[indices]
        self._catalogue.scale_sds[indices] = self._initial_sds[indices]
        self._evidence.clear()

    def update(self, solution: FrameSolution, novelty: float) -> None:
        """Add one frame's evidence, and write the new radii to the catalogue."""
        catalogue, indices = self._catalogue, solution.projected.indices
        rows = np.flatnonzero(
            (catalogue.size_sources[indices] != SizeSource.OUTLINE)
            & (solution.visible_shares > _MIN_VISIBLE_SHARE)
        )
        if not len(rows):
            return
        indices, marginals = indices[rows], solution.marginals[rows]
        # Divide the present size belief out of the marginals, which leaves the other evidence.
        best = np.argsort(-marginals, axis=1, kind="stable")[:, :8]
        growth = np.take_along_axis(solution.comparison.log_scales[rows], best, axis=1)
        weights = np.take_along_axis(marginals, best, axis=1)
        weights = weights / compute_student_density(growth, solution.scale_sds[rows, None])
        growth = (
            growth + np.log(catalogue.radii_m[indices] / self._initial_radii_m[indices])[:, None]
        )
        densities = compute_student_density(growth[..., None] - _LOG_SCALES, _VIEW_SD)
        likelihoods = (weights[..., None] * densities).sum(axis=1)
        likelihoods += np.maximum(1 - marginals.sum(axis=1, keepdims=True), 1e-6)
        likelihoods = (
            likelihoods / likelihoods.max(axis=1, keepdims=True) + 1 - _MAX_VIEW_LIKELIHOOD
        )

        no_evidence = np.zeros(len(_LOG_SCALES))
        evidence = np.array([self._evidence.get(index, no_evidence) for index in indices.tolist()])
        is_mapped = catalogue.size_sources[indices, None] == SizeSource.MAP
        weights = novelty * np.where(is_mapped, _MAPPED_WEIGHT, 1)
        evidence = _RETENTION**novelty * evidence + weights * np.log(likelihoods)
        self._evidence.update(zip(indices.tolist(), evidence, strict=True))
        priors = compute_student_density(_LOG_SCALES, self._initial_sds[indices, None])
        posteriors = softmax(evidence + np.log(priors), axis=1)
        means = posteriors @ _LOG_SCALES
        variances = posteriors @ _LOG_SCALES**2 - means**2
        catalogue.radii_m[indices] = self._initial_radii_m[indices] * np.exp(means)
        catalogue.scale_sds[indices] = np.minimum(
            np.sqrt(variances + _VIEW_SD**2), self._initial_sds[indices]
        )
