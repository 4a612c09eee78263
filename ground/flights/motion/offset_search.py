"""Candidate start times of a video, by correlating its rotation with a log's."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import fftconvolve, find_peaks

from pilotage.ground.flights.motion.planar_motion import compute_relative_rotations
from pilotage.ground.flights.track import RotationTrack
from pilotage.onboard.arrays import Array

_STEP_S = 0.1
_BLOCK_SIZE = 1 << 16
_MIN_PEAK_DISTANCE_S = 3.0
_MIN_OVERLAP = 0.3  # of the pairs that any offset covers
_COMPRESSION_RAD_S = 0.1
_NOISE_RAD_S = 0.002


@dataclass(frozen=True)
class OffsetCandidate:
    start_s: float
    correlation: float
    significance: float  # grows with the correlation and with the number of pairs behind it


def _compress_rates(rates: Array) -> tuple[Array, Array]:
    """Rates with a bounded influence of outliers, zero where unknown; and where they are known."""
    is_known = np.isfinite(rates[:, 0])
    speeds = np.linalg.norm(rates, axis=1, keepdims=True)
    return np.nan_to_num(rates / np.sqrt(1 + speeds / _COMPRESSION_RAD_S)), is_known.astype(float)


def _compute_logged_rates(carrier: RotationTrack, times_s: Array, interval_s: float) -> Array:
    blocks = [
        compute_relative_rotations(*(carrier.interpolate_matrices(t) for t in (b, b + interval_s)))
        for b in np.split(times_s, range(_BLOCK_SIZE, len(times_s), _BLOCK_SIZE))
    ]
    return np.asarray(np.concatenate(blocks) / interval_s)


def search_offsets(
    pair_times_s: Array, rotations: Array, carrier: RotationTrack, max_count: int
) -> list[OffsetCandidate]:
    """The best first. The mount is unknown, so each offset is scored under its best rotation."""
    intervals_s = np.diff(pair_times_s)[:, 0]
    interval_s = float(np.median(intervals_s))
    slots = np.round((pair_times_s.mean(axis=1) - pair_times_s[0].mean()) / _STEP_S).astype(int)
    rates = np.full((slots[-1] + 1, 3), np.nan)
    rates[slots] = rotations / intervals_s[:, None]
    image, has_image = _compress_rates(rates)
    log_times_s = np.arange(carrier.times_s[0], carrier.times_s[-1], _STEP_S)
    logged, has_log = _compress_rates(_compute_logged_rates(carrier, log_times_s, interval_s))

    def correlate(image_signal: Array, log_signal: Array) -> Array:
        return np.asarray(fftconvolve(log_signal, image_signal[::-1]))

    counts = np.round(correlate(has_image, has_log))
    divisor = np.maximum(counts, 1)
    image_means = [correlate(axis, has_log) / divisor for axis in image.T]
    log_means = [correlate(has_image, axis) / divisor for axis in logged.T]
    covariances = np.empty((len(counts), 3, 3), np.float32)
    for i, j in np.ndindex(3, 3):
        products = correlate(image[:, i], logged[:, j]) / divisor
        covariances[:, i, j] = products - image_means[i] * log_means[j]
    image_variance = correlate((image**2).sum(axis=1), has_log) / divisor
    log_variance = correlate(has_image, (logged**2).sum(axis=1)) / divisor
    for variance, means in ((image_variance, image_means), (log_variance, log_means)):
        variance += _NOISE_RAD_S**2 - sum(mean**2 for mean in means)
    # The sum of the singular values is the covariance under the best orthogonal transform.
    aligned_covariance = np.linalg.svd(covariances, compute_uv=False).sum(axis=1)
    correlations = np.minimum(aligned_covariance / np.sqrt(image_variance * log_variance), 0.999)
    significances = -counts * np.log1p(-(correlations**2))
    significances[counts < _MIN_OVERLAP * counts.max()] = 0
    peaks = (
        find_peaks(np.pad(significances, 1), 1e-6, distance=_MIN_PEAK_DISTANCE_S / _STEP_S)[0] - 1
    )
    first_start_s = log_times_s[0] + interval_s / 2 - pair_times_s[0].mean() - slots[-1] * _STEP_S
    return [
        OffsetCandidate(
            float(first_start_s + peak * _STEP_S),
            float(correlations[peak]),
            float(significances[peak]),
        )
        for peak in peaks[np.argsort(-significances[peaks])][:max_count]
    ]
