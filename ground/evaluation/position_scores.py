"""Fixes scored against true positions, which the code being scored never receives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.flight import Flight
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.result import Result


def to_local_positions(points: Sequence[LatLon | None], frame: LocalFrame) -> Array:
    """(n, 2) east, north; NaN where there is no point."""
    positions = np.full((len(points), 2), np.nan)
    known = [index for index, point in enumerate(points) if point]
    positions[known] = frame.to_local(np.reshape([points[index] or () for index in known], (-1, 2)))
    return positions


def get_logged_positions(flight: Flight, frame: LocalFrame) -> Array:
    return to_local_positions([sensors.gps for _, sensors in flight.rows], frame)


def get_fix_positions(results: Sequence[Result], frame: LocalFrame) -> Array:
    return to_local_positions(
        [LatLon(r.fix.lat, r.fix.lon) if r.fix else None for r in results], frame
    )


@dataclass(frozen=True)
class TrackScore:
    errors_m: Array  # infinite for a frame without a fix
    radii_m: Array
    is_map_fix: Array

    @classmethod
    def from_results(
        cls, results: Sequence[Result], truth: Array, frame: LocalFrame, from_s: float = -np.inf
    ) -> "TrackScore":
        errors_m = np.linalg.norm(get_fix_positions(results, frame) - truth, axis=1)
        radii_m = np.array([r.fix.radius_m if r.fix else np.nan for r in results])
        is_map_fix = np.array([r.fix is not None and r.fix.source == "map" for r in results], bool)
        is_scored = np.isfinite(truth[:, 0]) & (np.array([r.time_s for r in results]) >= from_s)
        return cls(
            np.where(np.isnan(errors_m), np.inf, errors_m)[is_scored],
            radii_m[is_scored],
            is_map_fix[is_scored],
        )

    def compute_share_within(self, metres: float) -> float:
        return float(np.mean(self.errors_m <= metres))

    @property
    def fix_errors_m(self) -> Array:
        return np.asarray(self.errors_m[np.isfinite(self.errors_m)])

    def __str__(self) -> str:
        if not len(self.fix_errors_m):
            return f"no fix in {len(self.errors_m)} frames"
        median_m, p95_m = np.percentile(self.fix_errors_m, (50, 95), method="higher")
        missing_count = len(self.errors_m) - len(self.fix_errors_m)
        scope = f"no fix in {missing_count}; of the others, " if missing_count else ""
        return (
            f"map fix on {self.is_map_fix.mean():.0%} of {len(self.errors_m)} frames; "
            f"{scope}median {median_m:.1f} m, p95 {p95_m:.1f} m, "
            f"RMS {np.sqrt(np.mean(self.fix_errors_m**2)):.1f} m, "
            f"worst {self.fix_errors_m.max():.1f} m; "
            f"the radius (median {np.nanmedian(self.radii_m):.1f} m) holds "
            f"{np.sum(self.errors_m <= self.radii_m) / len(self.fix_errors_m):.0%}"
        )
