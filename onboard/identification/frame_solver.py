"""One frame's association, alternated with the registration of the projection to its boxes."""

from dataclasses import replace

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry import boxes
from pilotage.onboard.identification.appearance import References, compute_appearance_ratios
from pilotage.onboard.identification.association import (
    compare_boxes,
    compute_conflicts,
    compute_marginals,
)
from pilotage.onboard.identification.box_tracker import Tracks
from pilotage.onboard.identification.catalogue import Catalogue
from pilotage.onboard.identification.projection import compute_frame_shares, project_buildings
from pilotage.onboard.identification.registration import ProjectionErrors, Registration
from pilotage.onboard.identification.view import View

_MAX_REGISTRATION_PASSES = 2
_CONVERGED_STEP = 0.25  # the mean squared change of the registration, in variances
_REGISTRATION_TIME_CONSTANT_S = 4.0
_MAX_DETECTION_PROBABILITY = 0.9
# The visible share, and the share of the frame's width, from which a building is as detectable.
CLEAR_SHARE, CLEAR_SIZE = 0.6, 0.025


class FrameSolution:
    """Arrays have a row for each of `projected` and, in two dimensions, a column per track."""

    def __init__(
        self,
        catalogue: Catalogue,
        references: References,
        view: View,
        tracks: Tracks,
        shift_m: Array,
        scatter_m: float,
        previous: "FrameSolution | None",
        interval_s: float,
    ) -> None:
        """The list is displaced by `shift_m`, and each position deviates by `scatter_m`.

        Registration starts from that of `previous`, solved `interval_s` earlier. From the prior
        alone it alternates between neighbouring rows of distant buildings.
        """
        self.view, self.tracks = view, tracks
        self.projected = projected = project_buildings(
            catalogue, view, shift_m, view.yaw_sd_deg + 1
        )
        indices, heading_deg = projected.indices, view.pose.attitude.heading_deg
        self.scale_sds = catalogue.scale_sds[indices]
        self.appearance_ratios = compute_appearance_ratios(
            references, indices, heading_deg, tracks.embeddings, tracks.objectness**2
        )
        comparison = compare_boxes(view.camera, catalogue, projected, tracks)
        self.comparison = replace(comparison, gains=comparison.gains * self.appearance_ratios)
        self._registration = registration = Registration(view, projected.offsets)
        self._own_variances = registration.compute_own_variances(scatter_m)
        hidden_shares = compute_frame_shares(view, projected.boxes) - projected.visible_shares
        sizes = boxes.compute_sizes(projected.boxes).min(axis=1) / view.camera.width
        resolution = np.clip(sizes / CLEAR_SIZE, 0.2, 1)

        conflicts = compute_conflicts(tracks)
        self.errors = registration.prior
        if previous:
            self.errors = self._predict_errors(previous, interval_s)
        is_converged = False
        for remaining_passes in range(_MAX_REGISTRATION_PASSES, -1, -1):
            self.boxes = projected.boxes + np.tile(self.errors.means.T, 2)
            """After registration, as are `visible_shares`; not clipped."""
            self.visible_shares = np.clip(
                compute_frame_shares(view, self.boxes) - hidden_shares, 0, 1
            )
            visibility = (self.visible_shares / CLEAR_SHARE).clip(0.05, 1)
            detection = _MAX_DETECTION_PROBABILITY * visibility * resolution
            self._prior_odds = (detection / (1 - detection)).astype(np.float32)
            self.variances = self.errors.variances + self._own_variances
            ratios = self.comparison.compute_ratios(self.errors.means, self.variances)
            self.marginals = compute_marginals(ratios * self._prior_odds[:, None], conflicts)
            if not remaining_passes or is_converged:
                break
            errors = registration.estimate_errors(
                self.comparison, self.marginals, self._own_variances
            )
            steps = (errors.means - self.errors.means) ** 2 / np.maximum(self.variances, 1e-6)
            is_converged, self.errors = steps.sum() <= _CONVERGED_STEP * steps.size, errors
        is_clear = self.visible_shares * (sizes >= CLEAR_SIZE)
        self.support = float((is_clear @ self.marginals.sum(axis=1) + 0.8) / (is_clear.sum() + 1))
        """The share of clearly visible buildings that have a box."""

    def _predict_errors(self, previous: "FrameSolution", interval_s: float) -> ProjectionErrors:
        """Move each building's registered position in `previous` by the camera's motion."""
        prior, earlier = self._registration.prior, previous.view
        _, rows, earlier_rows = np.intersect1d(
            self.projected.indices, previous.projected.indices, True, return_indices=True
        )
        pixels = earlier.project_offsets(previous.projected.offsets) + previous.errors.means.T
        offsets = earlier.compute_directions(pixels) * previous.projected.ranges_m[:, None]
        offsets = offsets[earlier_rows] + earlier.pose.position - self.view.pose.position
        registered, projected = self.view.project_offsets(
            np.array([offsets, self.projected.offsets[rows]])
        )
        retention = np.exp(-abs(interval_s) / _REGISTRATION_TIME_CONSTANT_S)
        means, variances = prior.means.copy(), prior.variances.copy()
        means[:, rows] = retention * (registered + self.tracks.shift_px - projected).T
        variances[:, rows] += retention**2 * (
            previous.errors.variances[:, earlier_rows] - variances[:, rows]
        )
        return replace(prior, means=means, variances=variances)

    def score_scatter(self, scatter_m: float) -> float:
        """The frame's log-likelihood if each listed position deviates by `scatter_m`."""
        own_variances = self._registration.compute_own_variances(scatter_m)
        return self._compute_log_likelihood(
            self.errors.means, self.errors.variances + own_variances
        )

    def score_shift(self, shift_m: Array) -> float:
        """The frame's log-likelihood, before registration, with the list displaced further."""
        offsets = self.projected.offsets
        pixels = self.view.project_offsets(np.array([offsets, offsets + np.append(shift_m, 0)]))
        variances = self._registration.prior.variances + self._own_variances
        return self._compute_log_likelihood((pixels[1] - pixels[0]).T, variances)

    def _compute_log_likelihood(self, means: Array, variances: Array) -> float:
        ratios = self.comparison.compute_ratios(means, variances).sum(axis=1)
        return float(np.log1p(ratios * self._prior_odds).sum())
