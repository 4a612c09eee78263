"""Flights held in memory, run through the pipeline under a fault, and scored against truth."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from benchmarks.common import GPS_OFF_S, build_cached_site, build_town_site, read_real_flight
from benchmarks.fault_injection import Fault
from pilotage import Camera, GpsState, Observation, Pipeline, Site
from pilotage.ground.evaluation.position_scores import get_fix_positions, get_logged_positions
from pilotage.ground.sites.build import SiteSources
from pilotage.onboard.arrays import Array
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.scene.town import FRAME, Town

NO_FAULT = Fault()


@dataclass(frozen=True)
class FlightWithTruth:
    name: str
    site: Site  # without buildings
    camera: Camera
    observations: list[Observation]
    truth: Array  # (n, 2) in the site's frame

    def select(
        self, start_s: float = 0, end_s: float = np.inf, stride: int = 1
    ) -> "FlightWithTruth":
        times_s = np.array([observation.sensors.time_s for observation in self.observations])
        indices = np.flatnonzero((times_s >= start_s) & (times_s <= end_s))[::stride]
        observations = [self.observations[index] for index in indices]
        return replace(self, observations=observations, truth=self.truth[indices])


@lru_cache(maxsize=2)
def load_real_flight(name: str) -> FlightWithTruth:
    flight = read_real_flight(name)
    site = build_cached_site(SiteSources((flight.directory / "map.tif",)))
    return FlightWithTruth(
        name, site, flight.camera, list(flight), get_logged_positions(flight, site.frame)
    )


def render_flight(town: Town, plan: FlightPlan, duration_s: float, fps: float) -> FlightWithTruth:
    site, aircraft = build_town_site(town, with_buildings=False), Aircraft(town, plan)
    times_s = np.arange(0, duration_s, 1 / fps).tolist()
    observations = [
        Observation("", aircraft.capture_frame(t), aircraft.sample_telemetry(t)) for t in times_s
    ]
    truth = np.array([FRAME.to_lat_lon(aircraft.route.get_state(t).position) for t in times_s])
    name = f"{town.ground} {town.seed}, {plan.height_m:g} m, {-plan.pitch_deg:g} deg down"
    return FlightWithTruth(name, site, plan.camera, observations, site.frame.to_local(truth))


@dataclass(frozen=True)
class RunScore:
    times_s: Array
    errors_m: Array  # infinite without a fix
    radii_m: Array  # NaN without a fix
    is_map_fix: Array
    is_suspect: Array
    scored_from_s: float  # for accuracy; integrity is judged on every frame

    @property
    def scored_errors_m(self) -> Array:
        return np.asarray(self.errors_m[self.times_s >= self.scored_from_s])

    @property
    def misleading_count(self) -> int:
        return int(((self.errors_m > 20) & (self.errors_m > 2 * self.radii_m)).sum())

    @property
    def outside_share(self) -> float:
        fix_count = np.isfinite(self.errors_m).sum()
        return float((self.errors_m > self.radii_m).sum() / max(fix_count, 1))

    def __str__(self) -> str:
        errors_m, radii_m = self.scored_errors_m, self.radii_m[self.times_s >= self.scored_from_s]
        accuracy = "no fix"
        if np.isfinite(errors_m).any():
            accuracy = (
                f"fix {np.isfinite(errors_m).mean():.0%}, "
                f"within 10 m {(errors_m <= 10).mean():.0%}, "
                f"15 m {(errors_m <= 15).mean():.0%}, median {np.median(errors_m):.1f} m, "
                f"worst {errors_m[np.isfinite(errors_m)].max():.1f} m, "
                f"radius {np.nanmedian(radii_m):.1f} m"
            )
        return (
            f"{len(errors_m)} frames: {accuracy}; outside {self.outside_share:.0%}, "
            f"misleading {self.misleading_count}, suspect {self.is_suspect.sum()}"
        )


def run_flight(
    flight: FlightWithTruth,
    fault: Fault = NO_FAULT,
    fault_s: float = 0.0,
    gps_until_s: float = GPS_OFF_S,
) -> RunScore:
    """Accuracy is scored from the loss of GPS or, if GPS stays, from `fault_s`."""
    site = fault.apply_to_site(flight.site)
    pipeline = Pipeline(site, fault.apply_to_camera(flight.camera))
    results = [
        pipeline.process(
            o
            if o.sensors.time_s < gps_until_s
            else replace(o, sensors=replace(o.sensors, gps=None))
        )
        for o in fault.apply_to_observations(flight.observations, site, fault_s)
    ]
    errors_m = np.linalg.norm(get_fix_positions(results, site.frame) - flight.truth, axis=1)
    return RunScore(
        np.array([result.time_s for result in results]),
        np.nan_to_num(errors_m, nan=np.inf),
        np.array([result.fix.radius_m if result.fix else np.nan for result in results]),
        np.array([result.fix is not None and result.fix.source == "map" for result in results]),
        np.array([result.gps is GpsState.SUSPECT for result in results]),
        gps_until_s if np.isfinite(gps_until_s) else fault_s,
    )
