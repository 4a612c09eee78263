"""How a scenario ended, scored against the simulator's truth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from pilotage.onboard.aiding.state import EkfSource
from pilotage.onboard.arrays import Array
from pilotage.onboard.result import GpsState, Result
from pilotage.simulator.scenarios.ground_truth import GroundTruthMonitor
from pilotage.simulator.scenarios.mission import FlightRoute
from pilotage.simulator.scenarios.simulation import Simulation

_MISLEADING_ERROR_M = 20.0
_AIRBORNE_HEIGHT_M = 0.05


@dataclass(frozen=True)
class FlightLog:
    """Times are on the simulation's clock."""

    takeoff_s: float
    fault_s: float  # the take-off, if there is no fault in flight
    restart_s: float | None
    failsafe_s: float | None
    flown_m: float
    has_completed: bool
    has_landed: bool


@dataclass(frozen=True)
class Outcome:
    """The content of outcome.json; docs/simulator.md defines each key."""

    has_failsafed: bool
    has_completed: bool
    has_left_gps: bool
    has_suspected_gps: bool
    flown_m: float
    duration_s: float
    rms_m: float
    worst_m: float
    worst_before_failsafe_m: float
    off_route_m: float
    landed_from_home_m: float | None
    fix_count: int
    outside_radius_count: int
    misleading_count: int
    longest_feed_gap_s: float | None
    restart_feed_gap_s: float | None
    frame_time_s: float | None
    notes: list[str]
    texts: list[str]

    def __str__(self) -> str:
        parts = [
            f"{'FAILSAFE' if self.has_failsafed else 'No failsafe'} in {self.flown_m:.0f} m.",
            f"After the fault the autopilot's position erred by {self.rms_m:.1f} m RMS "
            f"(worst {self.worst_m:.1f} m),",
            f"and it strayed {self.off_route_m:.1f} m from the route.",
            f"Aiding {'left' if self.has_left_gps else 'never left'} GPS.",
            f"{self.outside_radius_count} of {self.fix_count} fixes were outside their radius, "
            f"{self.misleading_count} of them misleading.",
        ]
        if self.restart_feed_gap_s is not None:
            parts.append(f"It fed again {self.restart_feed_gap_s:.1f} s after the kill.")
        if self.landed_from_home_m is not None:
            parts.append(f"It landed {self.landed_from_home_m:.1f} m from home.")
        if not self.has_completed:
            parts.append("The mission was not completed.")
        return " ".join(parts)


def _compute_fix_errors(results: Sequence[Result], truth: GroundTruthMonitor) -> Array:
    """(2, n): the error and the radius of each fix, in metres."""
    rows = [(r.time_s, r.fix.lat, r.fix.lon, r.fix.radius_m) for r in results if r.fix]
    fixes = np.reshape(rows, (-1, 4))
    errors = truth.frame.to_local(fixes[:, 1:3]) - truth.interpolate_track(fixes[:, 0])[:, :2]
    return np.array([np.linalg.norm(errors, axis=1), fixes[:, 3]])


def score_flight(
    simulation: Simulation,
    log: FlightLog,
    route: FlightRoute,
    results: Sequence[Result],
    frame_time_s: float | None,
    notes: list[str],
) -> Outcome:
    truth, failsafe_s = simulation.truth, log.failsafe_s or np.inf
    estimates = np.array(truth.estimates)
    positions = truth.interpolate_track(estimates[:, 0])
    is_scored = (estimates[:, 0] >= log.fault_s) & (positions[:, 2] > _AIRBORNE_HEIGHT_M)
    is_scored[-1] |= not is_scored.any()
    estimates, positions = estimates[is_scored], positions[is_scored, :2]
    errors_m = np.linalg.norm(estimates[:, 1:] - positions, axis=1)
    path = shapely.LineString(np.vstack([np.zeros(2), route.positions[:, :2]]))

    results = [result for result in results if result.time_s >= log.takeoff_s]
    fix_errors_m, radii_m = _compute_fix_errors(results, truth)
    feed_times_s = np.array(simulation.feed_times_s)
    feed_gaps_s = np.diff(feed_times_s[feed_times_s >= log.fault_s])
    later_feeds_s = feed_times_s[feed_times_s > (log.restart_s or np.inf)] - (log.restart_s or 0)
    return Outcome(
        has_failsafed=log.failsafe_s is not None,
        has_completed=log.has_completed,
        has_left_gps=any(source != EkfSource.GPS for _, source in simulation.source_commands),
        has_suspected_gps=any(result.gps == GpsState.SUSPECT for result in results),
        flown_m=log.flown_m,
        duration_s=simulation.now_s - log.takeoff_s,
        rms_m=float(np.sqrt(np.mean(errors_m**2))),
        worst_m=float(errors_m.max()),
        worst_before_failsafe_m=float(errors_m[estimates[:, 0] < failsafe_s].max(initial=0)),
        off_route_m=float(shapely.distance(path, shapely.points(positions)).max()),
        landed_from_home_m=math.hypot(*truth.track[-1][1:3]) if log.has_landed else None,
        fix_count=len(radii_m),
        outside_radius_count=int((fix_errors_m > radii_m).sum()),
        misleading_count=int((fix_errors_m > np.maximum(2 * radii_m, _MISLEADING_ERROR_M)).sum()),
        longest_feed_gap_s=float(feed_gaps_s.max()) if len(feed_gaps_s) else None,
        restart_feed_gap_s=float(later_feeds_s[0]) if len(later_feeds_s) else None,
        frame_time_s=frame_time_s,
        notes=notes,
        texts=[text for _, text in truth.texts],
    )
