"""How the building list is displaced from the scene, learnt over the flight."""

import numpy as np
from scipy.special import softmax

from pilotage.onboard.arrays import Array
from pilotage.onboard.identification.frame_solver import FrameSolution

_SCATTERS_M = np.array([1.5, 4.0, 9.0, 18.0])
# For outlines and for bare points.
_SCATTER_PRIORS = {False: np.log([0.6, 0.3, 0.07, 0.03]), True: np.log([0.15, 0.25, 0.35, 0.25])}
_RETENTION = 0.9  # of evidence, per independent view
_SHIFT_GAIN = 0.5
_MIN_MAP_OFFSET_M = 2.0


class ListModel:
    def __init__(self, is_points: bool) -> None:
        """`is_points` says that most buildings are bare points, which lie anywhere on them."""
        self._scatter_prior = _SCATTER_PRIORS[is_points]
        self.reset()

    def reset(self) -> None:
        self._scatter_evidence = np.zeros(len(_SCATTERS_M))
        # Positive if positions were surveyed with GNSS, negative if they were traced on the map.
        self._gnss_evidence = 0.0
        self._residual_shift_m = np.zeros(2)
        self.scatter_m = self._estimate_scatter_m()
        """The deviation of each listed position, per axis."""

    def _estimate_scatter_m(self) -> float:
        weights = softmax(self._scatter_prior + self._scatter_evidence)
        return float(np.exp(weights @ np.log(_SCATTERS_M)))

    def get_shift(self, map_offset: Array) -> Array:
        """The displacement from listed positions to the frame of the pose."""
        return np.asarray(self._residual_shift_m + map_offset * (self._gnss_evidence > 0))

    def update(self, solution: FrameSolution, map_offset: Array, novelty: float) -> None:
        """Add the evidence of a frame that was solved with `get_shift(map_offset)`."""
        retention, shift_m = _RETENTION**novelty, self.get_shift(map_offset)
        scores = np.array([solution.score_scatter(scatter_m) for scatter_m in _SCATTERS_M])
        self._scatter_evidence = retention * self._scatter_evidence + novelty * scores
        self.scatter_m = self._estimate_scatter_m()
        self._residual_shift_m = (
            retention * self._residual_shift_m + _SHIFT_GAIN * novelty * solution.errors.shift_m
        )
        if np.linalg.norm(map_offset) > _MIN_MAP_OFFSET_M:
            followed_gnss = self._gnss_evidence > 0
            score = solution.score_shift(map_offset - shift_m) - solution.score_shift(-shift_m)
            self._gnss_evidence = retention * self._gnss_evidence + novelty * score
            if followed_gnss != (self._gnss_evidence > 0):
                self._residual_shift_m = np.zeros(2)
