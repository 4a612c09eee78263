"""A logged quantity as arrays, and its values at any instants."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.spatial.transform import Rotation

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.pose import wrap_deg

MAX_GAP_S = 2.5


@dataclass(frozen=True)
class Track:
    times_s: Array  # (n,), strictly increasing
    values: Array  # (n, k); NaN where the log marks the quantity invalid
    hold_s: float = 0.25  # how long a sample stays valid beside a gap or an end

    @classmethod
    def from_samples(cls, times_s: Array, *columns: Array, hold_s: float = 0.25) -> "Track":
        """Samples with a corrupt, repeated or decreasing timestamp are dropped."""
        median_s = median_filter(times_s, 5, mode="mirror") if len(times_s) > 4 else times_s
        indices = np.flatnonzero(np.abs(times_s - median_s) <= MAX_GAP_S)
        latest_s = np.maximum.accumulate(times_s[indices])
        indices = indices[np.diff(latest_s, prepend=-np.inf) > 0]
        values = np.column_stack(columns).astype(float, copy=False)
        if len(indices) < len(times_s):
            times_s, values = times_s[indices], values[indices]
        return cls(times_s, values, hold_s)

    def __len__(self) -> int:
        return len(self.times_s)

    def _find_intervals(self, times_s: Array) -> tuple[Array, Array, Array]:
        """Indices of the samples either side, and the fraction (n, 1) between them or NaN."""
        after = np.clip(np.searchsorted(self.times_s, times_s), 0, len(self) - 1)
        before = np.maximum(after - 1, 0)
        start_s, end_s = self.times_s[before], self.times_s[after]
        is_inside = (start_s < times_s) & (times_s < end_s) & (end_s - start_s <= MAX_GAP_S)
        nearest = np.where(np.abs(times_s - start_s) < np.abs(times_s - end_s), before, after)
        is_held = np.abs(times_s - self.times_s[nearest]) <= self.hold_s
        fraction = (times_s - start_s) / np.where(is_inside, end_s - start_s, 1)
        fraction = np.where(is_inside, fraction, np.where(is_held, 0, np.nan))
        before, after = (np.where(is_inside, indices, nearest) for indices in (before, after))
        return before, after, fraction[:, None]

    def interpolate(self, times_s: Array, are_degrees: bool = False) -> Array:
        """Linearly; rows are NaN where there is no sample near."""
        if not len(self):
            return np.full((len(times_s), self.values.shape[1]), np.nan)
        before, after, fraction = self._find_intervals(times_s)
        change = self.values[after] - self.values[before]
        if not are_degrees:
            return np.asarray(self.values[before] + fraction * change)
        values = self.values[before] + fraction * wrap_deg(change)
        return np.asarray(np.where(np.abs(values) > 180, wrap_deg(values), values))


class RotationTrack(Track):
    """`values` are unit quaternions, scalar last."""

    @classmethod
    def from_quaternions(cls, times_s: Array, quaternions: Array) -> "RotationTrack":
        is_valid = np.abs(np.einsum("ij,ij->i", quaternions, quaternions) - 1) < 0.2
        if not is_valid.all():
            times_s, quaternions = times_s[is_valid], quaternions[is_valid]
        track = Track.from_samples(times_s, quaternions)
        # A quaternion and its negative are one rotation; only neighbours can be blended.
        is_flipped = np.einsum("ij,ij->i", track.values[1:], track.values[:-1]) < 0
        track.values[1:] *= np.cumprod(np.where(is_flipped, -1.0, 1.0))[:, None]
        return cls(track.times_s, track.values)

    def _compute_slopes(self, indices: Array) -> Array:
        before, after = np.maximum(indices - 1, 0), np.minimum(indices + 1, len(self) - 1)
        duration_s = np.maximum(self.times_s[after] - self.times_s[before], 1e-9)
        return np.asarray((self.values[after] - self.values[before]) / duration_s[:, None])

    def interpolate_matrices(self, times_s: Array) -> Array:
        """(n, 3, 3) by a Catmull-Rom spline; NaN where there is no sample near."""
        matrices = np.full((len(times_s), 3, 3), np.nan)
        if not len(self):
            return matrices
        before, after, fraction = self._find_intervals(times_s)
        duration_s = (self.times_s[after] - self.times_s[before])[:, None]
        change = self.values[after] - self.values[before]
        start, end = (self._compute_slopes(i) * duration_s - change for i in (before, after))
        curvature = (1 - fraction) * (start * (1 - fraction) - end * fraction)
        quaternions = self.values[before] + fraction * (change + curvature)
        is_valid = np.isfinite(fraction[:, 0])
        if is_valid.any():
            matrices[is_valid] = Rotation.from_quat(quaternions[is_valid]).as_matrix()
        return matrices


def smooth_positions(times_s: Array, positions: Array, sd_s: float) -> Array:
    """Gaussian local linear regression of latitudes and longitudes (n, 2); NaN rows stay NaN."""
    is_valid = np.isfinite(positions[:, 0])
    if is_valid.sum() < 3:
        return positions
    origin, step_s = positions[is_valid][0], sd_s / 10
    offsets, elapsed_s = wrap_deg(positions[is_valid] - origin), times_s[is_valid] - times_s[0]
    slots = np.round(elapsed_s / step_s).astype(int)

    def sum_nearby(values: Array) -> Array:
        return np.asarray(gaussian_filter1d(np.bincount(slots, values), 10, mode="constant")[slots])

    weight = sum_nearby(np.ones(len(slots)))
    mean_s = sum_nearby(elapsed_s) / weight
    variance = sum_nearby(elapsed_s**2) / weight - mean_s**2 + (step_s / 10) ** 2
    smoothed = np.full_like(positions, np.nan)
    for axis, values in enumerate(offsets.T):
        mean = sum_nearby(values) / weight
        slope = (sum_nearby(values * elapsed_s) / weight - mean * mean_s) / variance
        smoothed[is_valid, axis] = wrap_deg(origin[axis] + mean + slope * (elapsed_s - mean_s))
    return smoothed
