"""Keeps a track on the map from frame to frame: acquiring, confirming, coasting and losing it."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.pose import wrap_deg
from pilotage.onboard.geometry.terrain import TerrainModel, compute_scene_centre
from pilotage.onboard.localization.acquisition import SearchRegion
from pilotage.onboard.localization.candidates import (
    MIN_LOG_LIKELIHOOD_RATIO,
    Candidate,
    find_confirmed,
    prune_candidates,
)
from pilotage.onboard.localization.compass_monitor import CompassMonitor
from pilotage.onboard.localization.correction import LinearisedTrack
from pilotage.onboard.localization.kalman import Gaussian, compute_radius_95
from pilotage.onboard.localization.map_matcher import MapMatch, MapMatcher
from pilotage.onboard.localization.match_schedule import MatchSchedule
from pilotage.onboard.localization.mosaic import MAX_FOOTPRINT_M
from pilotage.onboard.localization.odometry import measure_step
from pilotage.onboard.localization.position_filter import Motion, PositionFilter
from pilotage.onboard.localization.priors import (
    SMALL_FOOTPRINT_M,
    PositionPrior,
    compute_continuation_log_prior,
    compute_relocation_log_prior,
    limit_first_track_evidence,
)
from pilotage.onboard.localization.search_budget import SearchBudget
from pilotage.onboard.localization.view_matching import MIN_FOOTPRINT_M, WEAK_RATIO, ViewMatcher
from pilotage.onboard.localization.view_parameters import (
    LEVEL,
    POSITION,
    YAW_OFFSET,
    MatchQuery,
)
from pilotage.onboard.localization.zoom import ZoomMonitor
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import NoFixReason
from pilotage.onboard.utils.stopwatch import Stopwatch

# The log odds that confirm a match. Next to a precise track, a wrong one can do little harm.
_LOCAL_LOG_ODDS, _CONTINUATION_LOG_ODDS, _RELOCATION_LOG_ODDS = 3.0, 5.0, 8.0
_CALIBRATION_JUMP_LOG_ODDS = 10.0  # a roof can fit as a slipped mount, and that error would persist
_WRONG_TRACK_LOG_PRIOR = -6.0  # that a track is wrong although precise, or by this many radii:
_CONTRADICTION_RADII = 2.0
_LOCAL_RADIUS_M, _LOST_RADIUS_M = 25.0, 1500.0
_KEYFRAME_INTERVAL_S, _KEYFRAME_WIDTH_PX = 0.3, 320
_DEFERRAL_INTERVAL_S = 0.7
_STRONG_RATIO, _WEAK_RUN_S = 8.0, 3.0
_MAX_ABSORBED_LOG_ZOOM = 0.05  # the filter itself notices a larger change of scale
_UNKNOWN_SCALE_SD = 0.25
_LOW_HEIGHT_M, _MEAN_LEVEL_LENGTH_M = 45.0, 200.0
_MAX_COASTED_LEVEL_SHARE = 0.25  # of the height above the mean level


class TrackingState(Enum):
    SEARCHING = auto()  # no position
    LAUNCHING = auto()  # dead reckoning from a point that the operator gave
    TRACKING = auto()  # the newest frame has a match, its own or an extrapolated one
    COASTING = auto()  # dead reckoning from the last match


@dataclass(frozen=True)
class Scene:
    """The ground that the current estimate puts in view."""

    centre: Array
    height_m: float  # of the camera above it
    lever_m: float  # horizontal distance from the camera
    size_m: float


class _Keyframe(NamedTuple):
    time_s: float
    query: MatchQuery
    gps: Array | None


class MapTracker:
    def __init__(
        self, matcher: MapMatcher, terrain: TerrainModel, map_area_m2: float, stopwatch: Stopwatch
    ) -> None:
        self._budget = SearchBudget()
        self._view_matcher = ViewMatcher(matcher, self._budget)
        self._map_area_m2, self._stopwatch = map_area_m2, stopwatch
        self.state = TrackingState.SEARCHING
        self.filter = PositionFilter.from_calibration(np.zeros(4))
        self.terrain = terrain
        self.is_inverted = False
        self.scene = Scene(np.zeros(2), 100.0, 0.0, 100.0)
        self.measured_s = self.relocated_s = -np.inf
        """When a match or an odometry step last entered the track, and when it last jumped."""
        self._candidates: list[Candidate] = []
        self._mean_level_m: float | None = None
        self._matched_size_m, self._is_scale_known = 0.0, True
        self._time_s: float | None = None
        self._heading_deg, self._dt_s, self._was_matched = 0.0, 1.0, False
        self._height_m, self._strong_match_s = 0.0, -np.inf
        self._keyframe: _Keyframe | None = None
        self._compass_monitor, self._zoom_monitor = CompassMonitor(), ZoomMonitor()
        self._match_schedule = MatchSchedule()

    @property
    def unmeasured_s(self) -> float:
        """For how long before the newest frame vision has measured nothing."""
        return (self._time_s or 0.0) - self.measured_s

    @property
    def lever_ratio(self) -> float:
        """The horizontal distance to the scene, over the size of the last match."""
        return self.scene.lever_m / (self._matched_size_m or self.scene.size_m)

    @property
    def _needs_mosaic(self) -> bool:
        return self.scene.size_m < MAX_FOOTPRINT_M

    @property
    def _is_confirming(self) -> bool:
        return any(c.match and c.log_odds > 0 for c in self._candidates)

    def start_track(
        self, position_filter: PositionFilter, time_s: float, state: TrackingState
    ) -> None:
        self.filter, self.state, self._candidates = position_filter, state, []
        self._time_s = self.measured_s = self.relocated_s = time_s
        self._keyframe = None

    def discard_track(self) -> None:
        """Treat the track as a false match, so that the next one needs a first track's evidence."""
        self.state, self._candidates = TrackingState.SEARCHING, []
        self._compass_monitor.is_map_proven = False
        self._view_matcher.restart_search()

    def _advance_state(self, is_matched: bool) -> None:
        """All transitions but those of `start_track` and `discard_track`."""
        if is_matched:
            self.state = TrackingState.TRACKING
        elif compute_radius_95(self.filter.position.covariance) > _LOST_RADIUS_M:
            self.state = TrackingState.SEARCHING
        elif self.state is TrackingState.TRACKING:
            self.state = TrackingState.COASTING

    def predict(self, sample: TelemetrySample, is_inertial: bool) -> None:
        time_s, heading_deg = sample.time_s, sample.attitude.heading_deg
        if self._time_s is not None:
            self._dt_s, scene = max(time_s - self._time_s, 0), self.scene
            self._budget.advance_time(self._dt_s)
            turn_deg = wrap_deg(heading_deg - self._heading_deg)
            size_m = max(scene.size_m, self._matched_size_m)
            climb_share = min(abs(sample.height_m - self._height_m) / scene.height_m, 1)
            motion = Motion(self._dt_s, turn_deg, scene.lever_m, size_m, climb_share)
            self._candidates = [
                replace(candidate, filter=candidate.filter.predict(motion), match=None)
                for candidate in self._candidates
            ]
            if self.state is not TrackingState.SEARCHING:
                self.filter = self.filter.predict(replace(motion, is_inertial=is_inertial))
                self._revert_level()
        self._time_s, self._heading_deg, self._height_m = time_s, heading_deg, sample.height_m
        self._was_matched = self.state is TrackingState.TRACKING
        self._advance_state(is_matched=False)

    def _revert_level(self) -> None:
        """Low down, one roof can fill the view. Its height must not outlast it."""
        travel_m = float(np.linalg.norm(self.filter.velocity)) * self._dt_s
        level_m = float(self.filter.state.mean[LEVEL])
        mean_m = level_m if self._mean_level_m is None else self._mean_level_m
        excess_m = level_m - mean_m
        if self.state is TrackingState.TRACKING:
            self._mean_level_m = mean_m - excess_m * np.expm1(-travel_m / _MEAN_LEVEL_LENGTH_M)
            return
        if compute_radius_95(self.filter.position.covariance) > _LOCAL_RADIUS_M:
            # Odometry can drive the level up to the camera, where nothing would match again.
            excess_m = min(excess_m, _MAX_COASTED_LEVEL_SHARE * max(self._height_m - mean_m, 0))
        if self._needs_mosaic:
            excess_m *= np.exp(-travel_m / self.scene.size_m)
        self.filter = self.filter.shift_level(mean_m + excess_m - level_m)

    def update(
        self,
        query: MatchQuery,
        calibration: Gaussian,
        prior: PositionPrior | None,
    ) -> MapMatch | NoFixReason:
        """Return the frame's confirmed or extrapolated match.

        `calibration` only guides rectification.
        """
        query = replace(query, is_inverted=self.is_inverted)
        if self.state is TrackingState.COASTING:
            with self._stopwatch.measure_stage("zoom"):
                self._follow_zoom(query, calibration)
        parameters = self.filter.condition(calibration).parameters.mean
        scene = self._compute_scene(query, parameters)
        if scene is None:
            return NoFixReason.NO_GROUND
        self.scene = scene
        # Between well separated matches odometry adds little, so it waits for a miss.
        is_deferred = (
            self._dt_s > _DEFERRAL_INTERVAL_S and self._was_matched and not self._needs_mosaic
        )
        gps = prior.position if prior and prior.is_from_gps else None
        if not is_deferred:
            self._update_odometry(query, parameters, gps)
        if self._was_matched and (
            extrapolated := self._match_schedule.extrapolate_match(self.filter, self._time_s or 0.0)
        ):
            self._advance_state(is_matched=True)
            return extrapolated
        with self._stopwatch.measure_stage("match"):
            local = self._match_locally(query, calibration)
        confirmed = local if local and local.margin >= 0 else None
        if is_deferred and not confirmed:
            self._update_odometry(query, parameters, gps)
            local = None  # it lacks this step
        if not confirmed:
            with self._stopwatch.measure_stage("search"):
                confirmed = self._search(query, calibration, prior, [local] if local else [])
        if confirmed is None or confirmed.match is None:
            if self._is_confirming:
                return NoFixReason.CONFIRMING
            return NoFixReason.TOO_LOW if scene.size_m < MIN_FOOTPRINT_M else NoFixReason.NO_MATCH

        self.filter, self.terrain, self._candidates = confirmed.filter, confirmed.match.terrain, []
        self.measured_s = self._time_s or 0.0
        self.is_inverted = confirmed.is_inverted
        if is_strong := confirmed.last_ratio > _STRONG_RATIO:
            self._strong_match_s = self.measured_s
        is_reusable = is_strong and not self._needs_mosaic  # a small view changes quickly
        self._match_schedule.store_match(confirmed.match if is_reusable else None, self.measured_s)
        self._matched_size_m, self._is_scale_known = confirmed.scene_size_m, True
        self._compass_monitor.is_map_proven = True
        if is_deferred:
            self._store_keyframe(query, gps)
        if confirmed.is_relocation:
            self.relocated_s, self._mean_level_m = self.measured_s, None
        self._view_matcher.restart_search()
        self._advance_state(is_matched=True)
        return confirmed.match

    def _compute_scene(self, query: MatchQuery, parameters: Array) -> Scene | None:
        geometry = query.compute_geometry(parameters)
        if geometry is None:
            return None
        terrain = replace(self.terrain, level_m=parameters[LEVEL])
        if self.state is TrackingState.SEARCHING:
            terrain = TerrainModel.from_prior()
        direction = geometry.scene_direction
        centre, height_m = compute_scene_centre(geometry.pose, direction, terrain)
        lever_m = height_m * float(np.linalg.norm(direction))
        return Scene(centre, height_m, lever_m, height_m * geometry.footprint.size)

    def apply_zoom(self, log_zoom: float, sd: float, absorbed_m: float = 0.0) -> None:
        self.filter = self.filter.apply_zoom(log_zoom, sd, absorbed_m)
        self._candidates = [
            replace(c, filter=c.filter.apply_zoom(log_zoom, sd, absorbed_m))
            for c in self._candidates
        ]
        if log_zoom:
            self._keyframe = None  # odometry would take the zoom for motion

    def _follow_zoom(self, query: MatchQuery, calibration: Gaussian) -> None:
        corrected, height_m = self.filter.condition(calibration), self.scene.height_m
        if zoom := self._zoom_monitor.detect_zoom(self._time_s or 0.0, query, corrected, height_m):
            absorbed_m = min(abs(zoom.log_scale), _MAX_ABSORBED_LOG_ZOOM) * height_m
            self.apply_zoom(zoom.log_scale, zoom.sd, absorbed_m)
        if sd := self._zoom_monitor.compute_drift_sd(self._time_s or 0.0, self._dt_s):
            offset = self.scene.centre - corrected.position.mean
            self.filter = self.filter.add_dolly_zoom_noise(sd, offset, height_m)

    def _update_odometry(self, query: MatchQuery, parameters: Array, gps: Array | None) -> None:
        time_s, candidates, keyframe = self._time_s or 0.0, self._candidates, self._keyframe
        if keyframe and time_s - keyframe.time_s < _KEYFRAME_INTERVAL_S:
            return
        has_track, step = self.state is not TrackingState.SEARCHING, None
        is_compass_checked = gps is not None and self._compass_monitor.is_measuring
        if keyframe and (has_track or candidates or self._needs_mosaic or is_compass_checked):
            expected = Gaussian(np.zeros(2), 1e6 * np.eye(2))
            if has_track or candidates:
                expected = (self.filter if has_track else candidates[0].filter).expected_step
            with self._stopwatch.measure_stage("odometry"):
                step = measure_step(
                    keyframe.query, query, parameters, self.scene.height_m, expected
                )
            if step and gps is not None and keyframe.gps is not None:
                self._compass_monitor.add_step(gps - keyframe.gps, step.shift)
        if step is None and self._is_scale_known and not self._was_matched:
            # A zoom or another height of scene may have come in between.
            self.filter, self._is_scale_known = self.filter.reset_odometry_scale(), False
        if step and not self._is_scale_known:
            step = replace(step, scale_sd=max(step.scale_sd, _UNKNOWN_SCALE_SD))
        if step and has_track and (updated := self.filter.update_with_step(step)):
            self.filter, self.measured_s = updated, time_s
        shift = step.shift if step and self._needs_mosaic else None
        self._view_matcher.mosaic.add_frame(query, parameters, self.scene.height_m, shift)
        if step:
            self._candidates = [
                replace(c, filter=c.filter.update_with_step(step) or c.filter) for c in candidates
            ]
        self._store_keyframe(query, gps)

    def _store_keyframe(self, query: MatchQuery, gps: Array | None) -> None:
        self.filter = self.filter.mark_keyframe()
        self._candidates = [replace(c, filter=c.filter.mark_keyframe()) for c in self._candidates]
        # A copy, since the caller may reuse the frame's buffer.
        pyramid = ImagePyramid(
            query.pyramid.get_level(_KEYFRAME_WIDTH_PX).copy(), query.pyramid.camera
        )
        self._keyframe = _Keyframe(self._time_s or 0.0, replace(query, pyramid=pyramid), gps)

    def _match_locally(self, query: MatchQuery, calibration: Gaussian) -> Candidate | None:
        """Refine the track's own pose, if it is known well enough."""
        corrected = self.filter.condition(calibration)
        radius_m = compute_radius_95(corrected.position.covariance)
        is_near = radius_m < max(0.3 * self.scene.size_m, _LOCAL_RADIUS_M)
        if self.state is not TrackingState.COASTING or not is_near:
            return None
        match = self._view_matcher.refine_view(query, corrected, self.terrain)
        # Weak matches can follow a wrong velocity along an edge, so a run of them needs more.
        weak_share = min(((self._time_s or 0.0) - self._strong_match_s) / _WEAK_RUN_S, 1)
        required = _LOCAL_LOG_ODDS + (_CONTINUATION_LOG_ODDS - _LOCAL_LOG_ODDS) * (
            weak_share if radius_m < _LOCAL_RADIUS_M else 1
        )
        candidate = self._continue_track(match, corrected, required) if match else None
        if candidate and candidate.filter.since_calibration_jump_s == 0:
            # A fit around the focal length before a zoom understates the zoom.
            match = self._view_matcher.refine_frame(
                query, candidate.filter.condition(calibration), self.terrain
            )
            return (match and self._continue_track(match, corrected, required)) or candidate
        return candidate

    def _search(
        self,
        query: MatchQuery,
        calibration: Gaussian,
        prior: PositionPrior | None,
        found: list[Candidate],
    ) -> Candidate | None:
        """Follow the candidates, then look for new ones, until one is confirmed."""
        corrected = self.filter.condition(calibration)
        radius_m = compute_radius_95(corrected.position.covariance)
        found += [
            c.add_match(
                self._view_matcher.refine_view(
                    replace(query, is_inverted=c.is_inverted), c.filter, None
                )
            )
            for c in self._candidates
        ]
        self._candidates = prune_candidates(found)
        if confirmed := find_confirmed(self._candidates):
            return confirmed
        # A burst is wasted beside a promising candidate, and low down while GPS is good.
        is_promising = any(c.match and c.last_ratio > WEAK_RATIO for c in self._candidates)
        is_low = self.scene.size_m < SMALL_FOOTPRINT_M and self.scene.height_m < _LOW_HEIGHT_M
        has_gps = bool(prior and prior.is_from_gps)
        allows_burst = not (is_promising or (is_low and has_gps))
        self._budget.allocate(len(found), allows_burst=allows_burst, has_gps=has_gps)
        if self._budget.remaining_units <= 0:
            return None

        region = self._select_region(corrected, radius_m, prior)
        if self.state is TrackingState.LAUNCHING:
            prior = PositionPrior(corrected.position.mean, 0.0)
        for match in self._view_matcher.search_view(query, region, self.scene.size_m):
            candidate = self._continue_track(match, corrected, _CONTINUATION_LOG_ODDS)
            candidate = candidate or self._relocate_track(match, prior)
            if candidate and candidate.margin >= 0 and not self._needs_mosaic:
                candidate = self._relinearise(query, candidate, corrected, prior)
            found += [candidate] if candidate else []
        self._candidates = prune_candidates(found)
        return find_confirmed(self._candidates)

    def _relinearise(
        self,
        query: MatchQuery,
        candidate: Candidate,
        corrected: PositionFilter,
        prior: PositionPrior | None,
    ) -> Candidate:
        """Fit again around the filter's calibration. A search's free fit would bias it."""
        query = replace(query, is_inverted=candidate.is_inverted)
        match = self._view_matcher.refine_frame(query, candidate.filter, None)
        if match is None:
            return candidate
        refit = (
            self._relocate_track(match, prior)
            if candidate.is_relocation
            else self._continue_track(match, corrected, candidate.required_log_odds)
        )
        return replace(candidate, filter=refit.filter, match=match) if refit else candidate

    def _select_region(
        self, corrected: PositionFilter, radius_m: float, prior: PositionPrior | None
    ) -> SearchRegion:
        parameters, height_m = corrected.parameters.mean, self.scene.height_m
        has_track = self.state is not TrackingState.SEARCHING
        compass = self._compass_monitor
        if not compass.is_map_proven:
            parameters[YAW_OFFSET] = compass.yaw_offset_rad or parameters[YAW_OFFSET]
        if prior and (prior.is_from_gps or not has_track):
            parameters[POSITION], search_radius_m = prior.position, prior.search_radius_m
            global_weight = 0.04 if prior.is_from_gps else 0.2
        else:
            search_radius_m, global_weight = (
                (1.5 * radius_m + 100, 0.2) if has_track else (np.inf, 1.0)
            )
        # With GPS, odometry soon measures the compass's error.
        is_heading_checked = not compass.is_measuring or bool(prior and prior.is_from_gps)
        return SearchRegion(
            parameters,
            height_m,
            search_radius_m,
            global_weight,
            is_heading_checked,
            compass.is_map_proven,
        )

    def _continue_track(
        self, match: MapMatch, corrected: PositionFilter, required_log_odds: float
    ) -> Candidate | None:
        is_usable = match.log_likelihood_ratio > MIN_LOG_LIKELIHOOD_RATIO
        if self.state is not TrackingState.COASTING or not is_usable:
            return None
        if (updated := self.filter.update_with_match(match)) is None:
            return None
        position = updated.condition(corrected.calibration).position.mean
        log_prior = compute_continuation_log_prior(match, corrected, position, self._map_area_m2)
        if updated.since_calibration_jump_s == 0 and self.filter.since_calibration_jump_s > 2:
            required_log_odds = _CALIBRATION_JUMP_LOG_ODDS
        return Candidate.from_match(updated, match, log_prior, required_log_odds, False)

    def _relocate_track(self, match: MapMatch, prior: PositionPrior | None) -> Candidate | None:
        # Dead reckoning from the launch point shares the compass's error, so it is no reference.
        reference = None if self.state is TrackingState.LAUNCHING else prior
        is_plausible = self._compass_monitor.check_heading(match.parameters, reference)
        if not is_plausible or match.log_likelihood_ratio <= MIN_LOG_LIKELIHOOD_RATIO:
            return None
        started = self.filter.relocate(match.parameters, 500, 0.7, 200).update_with_match(match)
        if started is None:
            return None
        log_prior = compute_relocation_log_prior(match, prior, self._map_area_m2)
        ratio_cap = np.inf
        if not self._compass_monitor.is_map_proven:
            log_prior, ratio_cap = limit_first_track_evidence(log_prior, self._needs_mosaic)
        if self.state is TrackingState.COASTING:
            radius_m = compute_radius_95(LinearisedTrack.from_filter(self.filter, 0).covariance)
            distance_m = np.linalg.norm(match.parameters[POSITION] - self.filter.position.mean)
            if radius_m < _LOCAL_RADIUS_M or distance_m > _CONTRADICTION_RADII * radius_m:
                log_prior += _WRONG_TRACK_LOG_PRIOR
        return Candidate.from_match(
            started.mark_keyframe(), match, log_prior, _RELOCATION_LOG_ODDS, True, ratio_cap
        )
