"""Position without GPS: the map track corrected to GNSS, and the state of GPS.

A frame passes once through each stage: image checks, tracking, correction, GPS monitoring, and
learning from GPS. Learning comes last, so a frame's GPS never shapes its own position.
"""

from dataclasses import dataclass, replace

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.localization.advisories import Advisor
from pilotage.onboard.localization.bias_estimator import (
    BIAS_CALIBRATION,
    BIAS_COUNT,
    BIAS_OFFSET,
    BiasEstimator,
)
from pilotage.onboard.localization.correction import LinearisedTrack
from pilotage.onboard.localization.gps_monitor import GpsMonitor, Residual
from pilotage.onboard.localization.image_monitor import ImageMonitor
from pilotage.onboard.localization.inertial import VelocityMonitor
from pilotage.onboard.localization.kalman import Gaussian, compute_radius_95
from pilotage.onboard.localization.map_matcher import MapMatch, MapMatcher
from pilotage.onboard.localization.pose_provider import LAUNCH_RADIUS_M, CameraPoseProvider
from pilotage.onboard.localization.position_filter import VELOCITY, PositionFilter
from pilotage.onboard.localization.priors import PositionPrior
from pilotage.onboard.localization.snapshot import LearntBiases, LocalizerSnapshot, TrackSnapshot
from pilotage.onboard.localization.tracker import MapTracker, TrackingState
from pilotage.onboard.localization.view_parameters import (
    LEVEL,
    PARAMETER_COUNT,
    POSITION,
    MatchQuery,
)
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import Fix, GpsState, NoFixReason
from pilotage.onboard.utils.stopwatch import Stopwatch

MAX_TRACK_RADIUS_M = 25.0
"""Without the biases' share, which grows with height."""
MAX_RADIUS_M = 50.0
_FAR_FROM_SITE_M = 200_000.0
_BIAS_REFRESH_S = 0.5
_VISION_TIMEOUT_S = 0.7
# Without GPS, an EKF's velocity errs by this much after a turn, however well it agreed before.
_UNAIDED_VELOCITY_SD_M_S = 0.6
_STEADY_AFTER_S = 4.0
_LATE_GPS_S = 3.0
_MIN_DISCARDED_S = 5.0
_RESUMABLE_S = 8.0
_PROVEN_AFTER_S, _UNPROVEN_TIMEOUT_S = 15.0, 6.0
_RELATIVE_ZOOM_SD = 0.1  # of a zoom that the camera reports, or that a restart resumes
_LAUNCH_SD_M, _LAUNCH_HEIGHT_M = 2.0, 2.0
# The probability that learnt biases still hold, and how much they may have changed.
_RESTART_PROBABILITY, _NEXT_FLIGHT_PROBABILITY = 0.999, 0.7
_NEXT_FLIGHT_SD = np.array([*np.radians([0.7] * 3), 0.01, 2.5, 2.5, 0.05])


@dataclass(frozen=True)
class Localization:
    gps: GpsState
    fix: Fix | None
    reason: NoFixReason | None
    pose_estimate: CameraPoseEstimate | None
    advisories: tuple[str, ...] = ()


class Localizer:
    def __init__(
        self, site: Site, camera: Camera, matcher: MapMatcher | None, stopwatch: Stopwatch
    ) -> None:
        self._site, self._camera = site, camera
        self._tracker = None
        if matcher and site.map:
            west, south, east, north = site.map.bounds
            terrain = TerrainModel.from_prior(site.elevation)
            self._tracker = MapTracker(matcher, terrain, (east - west) * (north - south), stopwatch)
        self._gps_monitor, self._image_monitor = GpsMonitor(), ImageMonitor()
        self._velocity_monitor, self._advisor = VelocityMonitor(), Advisor(camera)
        self._last_known: tuple[float, Array] | None = None
        self._launch_point: Array | None = None
        self._pose_provider = CameraPoseProvider(site)
        self._unchecked_since_s = np.inf  # of map fixes without any GPS
        self._reported_log_focal: float | None = None
        self._is_inertial = False
        self._start_biases(np.zeros(BIAS_COUNT), None)

    def _start_biases(self, centre: Array, learnt: tuple[float, Gaussian] | None) -> None:
        position_filter = PositionFilter.from_calibration(centre[BIAS_CALIBRATION])
        if self._tracker:
            self._tracker.filter = position_filter
        self._initial_biases = centre, learnt
        self._matched_span_s: tuple[float, float] | None = None
        self._bias_estimator = BiasEstimator(centre, learnt)
        self._biases = self._bias_estimator.compute_posterior(
            position_filter.calibration, np.zeros(2)
        )
        self._biases_s, self._has_learnt = -np.inf, learnt is not None

    @property
    def _calibration(self) -> Gaussian:
        return self._biases.best.marginalise(BIAS_CALIBRATION)

    @property
    def _map_offset(self) -> Array:
        """The map's position of a point on the ground, minus its GNSS position."""
        return self._biases.best.mean[BIAS_OFFSET]

    def load_biases(self, biases: LearntBiases) -> None:
        """Start from an earlier flight's biases. Call it before the first frame."""
        learnt = biases.to_gaussian().add_noise(_NEXT_FLIGHT_SD**2)
        self._start_biases(learnt.mean, (_NEXT_FLIGHT_PROBABILITY, learnt))

    def set_launch_point(self, point: LatLon) -> None:
        """Navigate from `point` by odometry, from lift-off until the map matches."""
        self._launch_point = self._site.frame.to_local(point)

    def take_snapshot(self, time_s: float) -> LocalizerSnapshot:
        tracker, monitor, track = self._tracker, self._gps_monitor, None
        if tracker and tracker.state in (TrackingState.TRACKING, TrackingState.COASTING):
            corrected = tracker.filter.condition(self._calibration)
            sd_m = compute_radius_95(corrected.position.covariance) / 2
            parameters, velocity = corrected.parameters.mean.tolist(), corrected.velocity.tolist()
            track = TrackSnapshot(
                time_s,
                tuple(parameters),
                sd_m,
                tuple(velocity),
                corrected.log_zoom,
                tracker.is_inverted,
            )
        return LocalizerSnapshot(
            LearntBiases.from_gaussian(self._biases.best) if self._has_learnt else None,
            self._last_known and tuple(self._last_known[1].tolist()),
            monitor.is_contradicted,
            max(monitor.unsteady_until_s - time_s, 0),
            track,
        )

    def resume(self, snapshot: LocalizerSnapshot, time_s: float) -> None:
        """Continue the same flight after a restart."""
        self._gps_monitor = GpsMonitor(
            snapshot.contradicts_gps, time_s + snapshot.gps_unsteady_for_s
        )
        self._last_known = snapshot.position and (
            time_s - _RESUMABLE_S,
            np.array(snapshot.position),
        )
        if snapshot.biases:
            learnt = snapshot.biases.to_gaussian()
            self._start_biases(learnt.mean, (_RESTART_PROBABILITY, learnt))
            self._bias_estimator.forbid_large_offset()
        tracker, track = self._tracker, snapshot.track
        if tracker and track and 0 <= time_s - track.time_s < _RESUMABLE_S:
            resumed = tracker.filter.apply_zoom(
                track.log_zoom, _RELATIVE_ZOOM_SD * track.log_zoom
            ).relocate(
                np.array(track.parameters), track.position_sd_m, np.radians(3), 5, speed_sd_m_s=1
            )
            resumed = resumed.set_velocity(np.array(track.velocity))
            tracker.is_inverted = track.is_inverted
            tracker.start_track(resumed, track.time_s, TrackingState.COASTING)

    def localize(self, pyramid: ImagePyramid | None, sample: TelemetrySample) -> Localization:
        tracker, time_s, gps = self._tracker, sample.time_s, None
        if sample.gps:
            gps = self._site.frame.to_local(sample.gps).clip(-_FAR_FROM_SITE_M, _FAR_FROM_SITE_M)

        outcome = self._track(tracker, pyramid, sample, gps) if tracker else NoFixReason.NO_MAP
        match = outcome if isinstance(outcome, MapMatch) else None
        track = self._linearise_track(tracker, time_s) if tracker else None
        residual = (
            self._compute_residual(tracker, track, match, gps)
            if tracker and track and match
            else None
        )
        gps_state = self._update_gps_state(time_s, gps, match is not None, residual)
        trusted_gps = gps if gps_state is GpsState.GOOD else None
        fix = self._make_fix(tracker, track, time_s, trusted_gps) if tracker and track else None

        pose_estimate = None
        if pyramid:
            query = MatchQuery(pyramid, sample.attitude, sample.height_m)
            if tracker and fix:
                pose_estimate = self._pose_provider.estimate_from_track(
                    query, tracker, match, self._biases.best
                )
            elif trusted_gps is not None:
                learnt = (
                    tracker.filter.condition(self._calibration)
                    if tracker and self._has_learnt
                    else None
                )
                pose_estimate = self._pose_provider.estimate_from_log(
                    query, sample, trusted_gps, learnt
                )

        if trusted_gps is not None:
            self._last_known = time_s, trusted_gps + self._map_offset
        elif match:
            self._last_known = time_s, match.parameters[POSITION]
        if tracker and track and match:
            self._update_biases(tracker, track, match, sample, trusted_gps, residual)
            self._matched_span_s = (self._matched_span_s or (time_s,))[0], time_s
        elif tracker and trusted_gps is not None and fix is None:
            self._discard_unproven_calibration(tracker, time_s)

        reason = outcome if isinstance(outcome, NoFixReason) else None
        reason = (
            (reason or (None if fix else NoFixReason.UNCERTAIN))
            if pyramid
            else NoFixReason.NO_IMAGE
        )
        return Localization(gps_state, fix, reason, pose_estimate, self._advisor.texts)

    def _discard_unproven_calibration(self, tracker: MapTracker, time_s: float) -> None:
        """A first track that is soon lost may have fitted a wrong lens with a wrong tilt.

        No later frame would match under that calibration. GPS is good, so it can be learnt again.
        """
        first_s, last_s = self._matched_span_s or (-np.inf, time_s)
        if last_s - first_s < _PROVEN_AFTER_S and time_s - last_s > _UNPROVEN_TIMEOUT_S:
            tracker.discard_track()
            self._start_biases(*self._initial_biases)

    def _linearise_track(self, tracker: MapTracker, time_s: float) -> LinearisedTrack | None:
        if tracker.state is TrackingState.SEARCHING:
            return None
        self._refresh_biases(tracker, time_s, is_forced=tracker.relocated_s == time_s)
        return LinearisedTrack.from_filter(tracker.filter, tracker.lever_ratio)

    def _compute_residual(
        self, tracker: MapTracker, track: LinearisedTrack, match: MapMatch, gps: Array | None
    ) -> Residual | None:
        if gps is None:
            return None
        position = track.correct_position(self._biases.conservative)
        since_jump_s = min(
            tracker.measured_s - tracker.relocated_s, tracker.filter.since_calibration_jump_s
        )
        is_steady = since_jump_s > _STEADY_AFTER_S and not match.relies_on_odometry
        return Residual(replace(position, mean=position.mean - gps), is_steady)

    def _update_gps_state(
        self, time_s: float, gps: Array | None, is_matched: bool, residual: Residual | None
    ) -> GpsState:
        """When vision contradicts GPS, discard the comparisons since the onset of the drift."""
        was_contradicted = self._gps_monitor.is_contradicted
        state = self._gps_monitor.update(time_s, gps, is_matched, residual)
        if self._tracker and self._gps_monitor.is_contradicted and not was_contradicted:
            self._bias_estimator.discard_since(
                min(self._biases.drift_onset_s, time_s - _MIN_DISCARDED_S)
            )
            self._refresh_biases(self._tracker, time_s, is_forced=True)
        return state

    def _track(
        self,
        tracker: MapTracker,
        pyramid: ImagePyramid | None,
        sample: TelemetrySample,
        gps: Array | None,
    ) -> MapMatch | NoFixReason:
        self._predict(tracker, sample)
        if pyramid is None:
            return NoFixReason.NO_IMAGE
        speed_m_s = 0.0
        if tracker.state is not TrackingState.SEARCHING:
            speed_sd_m_s = tracker.filter.state.standard_deviations[VELOCITY].max()
            speed_m_s = float(np.linalg.norm(tracker.filter.velocity)) - speed_sd_m_s
        range_m = float(np.hypot(tracker.scene.height_m, tracker.scene.lever_m))
        if fault := self._image_monitor.check_image(pyramid, sample, gps, speed_m_s, range_m):
            return fault

        prior = None
        if gps is not None and self._gps_monitor.state is not GpsState.SUSPECT:
            prior = PositionPrior(gps + self._map_offset, 0.0)
        elif self._last_known:
            prior = PositionPrior(
                self._last_known[1], max(sample.time_s - self._last_known[0], 0.1)
            )
        query = MatchQuery(
            pyramid, sample.attitude, sample.height_m, self._image_monitor.fixed_mask
        )
        outcome = tracker.update(query, self._calibration, prior)
        if outcome is NoFixReason.NO_MATCH and prior and self._site.map:
            is_searching = tracker.state is TrackingState.SEARCHING
            shift = prior.position - tracker.filter.position.mean if is_searching else 0
            return (
                outcome
                if self._site.map.covers(tracker.scene.centre + shift)
                else NoFixReason.OFF_MAP
            )
        return outcome

    def _predict(self, tracker: MapTracker, sample: TelemetrySample) -> None:
        if self._launch_point is not None:
            parameters = np.zeros(PARAMETER_COUNT)
            parameters[POSITION] = self._launch_point + self._map_offset
            parameters[LEVEL] = -TerrainModel.from_prior(self._site.elevation).compute_base_heights(
                parameters[None, POSITION]
            )[0]
            launched = tracker.filter.relocate(parameters, _LAUNCH_SD_M, np.radians(10), 1, 0.5)
            tracker.start_track(launched, sample.time_s, TrackingState.LAUNCHING)
            if sample.height_m > _LAUNCH_HEIGHT_M:
                self._launch_point = None
        if sample.hfov_deg:
            # Only changes count: the figure itself is often nominal.
            log_focal = -float(np.log(np.tan(np.radians(sample.hfov_deg / 2))))
            if self._reported_log_focal not in (None, log_focal):
                log_zoom = log_focal - (self._reported_log_focal or 0)
                tracker.apply_zoom(log_zoom, _RELATIVE_ZOOM_SD * log_zoom)
            self._reported_log_focal = log_focal

        velocity = self._velocity_monitor.update(sample.time_s, sample.velocity_m_s)
        velocity = velocity if tracker.unmeasured_s > _VISION_TIMEOUT_S else None
        if velocity is not None:
            is_aided = self._gps_monitor.state is GpsState.GOOD
            min_sd_m_s = 0.0 if is_aided else _UNAIDED_VELOCITY_SD_M_S
            sd_m_s = None if self._is_inertial else max(self._velocity_monitor.sd_m_s, min_sd_m_s)
            tracker.filter = tracker.filter.set_velocity(velocity, sd_m_s)
        self._is_inertial = velocity is not None
        tracker.predict(sample, self._is_inertial)

    def _refresh_biases(self, tracker: MapTracker, time_s: float, is_forced: bool) -> None:
        if is_forced or time_s - self._biases_s >= _BIAS_REFRESH_S:
            self._biases_s = time_s
            self._biases = self._bias_estimator.compute_posterior(
                tracker.filter.calibration, tracker.scene.centre
            )

    def _update_biases(
        self,
        tracker: MapTracker,
        track: LinearisedTrack,
        match: MapMatch,
        sample: TelemetrySample,
        trusted_gps: Array | None,
        residual: Residual | None,
    ) -> None:
        position = track.correct_position(self._biases.best).mean
        self._velocity_monitor.add_position(sample.time_s, position)
        estimator, self._has_learnt = self._bias_estimator, True
        if trusted_gps is not None and residual and not residual.is_disagreement:
            if estimator.add_comparison(track.compare(trusted_gps, match, sample)):
                self._biases_s = -np.inf
        elif not estimator.has_comparisons and estimator.allows_large_offset:
            # GPS that appears in mid-flight is tested against the map, not the map against it.
            self._unchecked_since_s = min(self._unchecked_since_s, sample.time_s)
            if sample.time_s - self._unchecked_since_s > _LATE_GPS_S:
                estimator.forbid_large_offset()
        self._advisor.update(self._biases.best, tracker.filter.log_zoom, sample.attitude, match)

    def _make_fix(
        self, tracker: MapTracker, track: LinearisedTrack, time_s: float, trusted_gps: Array | None
    ) -> Fix | None:
        position = track.correct_position(self._biases.best)
        radius_m = compute_radius_95(position.covariance)
        if trusted_gps is not None and not self._gps_monitor.is_revalidating:
            # Until a disagreement is attributed, either side may be right.
            distance_m = float(np.linalg.norm(position.mean - trusted_gps))
            radius_m = max(radius_m, 1.1 * distance_m) if distance_m > 1.5 * radius_m else radius_m
        if radius_m > MAX_RADIUS_M or compute_radius_95(track.covariance) > MAX_TRACK_RADIUS_M:
            return None
        if tracker.state is TrackingState.LAUNCHING:
            radius_m = float(np.hypot(radius_m, LAUNCH_RADIUS_M))
        lat, lon = self._site.frame.to_lat_lon(position.mean)
        east_m_s, north_m_s = tracker.filter.condition(self._calibration).velocity.round(2).tolist()
        coasted_s = round(time_s - tracker.measured_s, 2)
        return Fix(
            round(lat, 8),
            round(lon, 8),
            round(radius_m, 2),
            "map" if tracker.state is TrackingState.TRACKING else "odometry",
            east_m_s,
            north_m_s,
            coasted_s,
        )
