"""Which kind of position fix a camera will get along a route."""

from collections.abc import Iterator
from enum import Enum
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pilotage.ground.sites.coverage import PATCH_PX, MatchConfidenceMap
from pilotage.ground.sites.route import Route
from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, make_yaw_rotation
from pilotage.onboard.geometry.raster import get_cell_indices
from pilotage.onboard.localization.matching.view_encoder import VIEW_PX
from pilotage.onboard.localization.rectification import Footprint
from pilotage.onboard.utils.text_enum import TextEnum

# These belong to the shipped weights and estimator: `python -m benchmarks.site_check` checks them.
_MIN_HEIGHT_M = 35.0  # lower, walls and parallax defeat real matches before simulated ones
_MIN_VIEW_SIDE_M = 30.0
_MIN_MAPPED_SHARE = 0.25
# Of the squared mean confidence times the side of the mapped view: to start a track, to keep one.
_MIN_ACQUISITION_EVIDENCE_M, _MIN_TRACKING_EVIDENCE_M = 15.0, 11.0
_MIN_ODOMETRY_CONFIDENCE = 0.1
_MAX_ODOMETRY_M, _MAX_ODOMETRY_PER_HEIGHT = 140.0, 4.0
_REACQUISITION_M = 25.0
_MIN_SEARCH_STEP_M = 5.0  # a search also advances while the aircraft climbs or hovers
_MAX_RANGE_PER_HEIGHT = 4.7
_LATTICE_SIDE = VIEW_PX // PATCH_PX
_LATTICE = get_cell_indices(_LATTICE_SIDE, _LATTICE_SIDE).reshape(-1, 2) - (_LATTICE_SIDE - 1) / 2
_CANDIDATE_HEIGHTS_M = (45, 60, 80, 100, 120, 150, 200, 300)


class FixKind(Enum):
    MAP = "map fix"
    ODOMETRY = "odometry only"
    NONE = "no position"


class BlockingReason(TextEnum):
    """Why a view cannot be matched."""

    NO_MAP = "the site has no map"
    BELOW_TERRAIN = "BELOW THE TERRAIN"
    HORIZON = "the camera sees too little ground at this pitch"
    TOO_LOW = "too low for this camera"
    OFF_MAP = "off the map"
    FEATURELESS = "featureless ground"
    WEAK_IMAGERY = "weak imagery"
    SEARCHING = "searching the map again"


_STOPS_ODOMETRY = (BlockingReason.BELOW_TERRAIN, BlockingReason.HORIZON, BlockingReason.FEATURELESS)


class Prediction(NamedTuple):
    kind: FixKind
    blocking_reason: BlockingReason | None


class FixPredictor:
    """`mount` is the camera's attitude while the aircraft flies north."""

    def __init__(
        self, confidence_map: MatchConfidenceMap | None, camera: Camera, mount: Attitude
    ) -> None:
        self._confidence_map, self._camera, self._mount = confidence_map, camera, mount
        self._footprint = Footprint.from_camera(camera, mount)
        self._get_visible_offsets = lru_cache(maxsize=1024)(self._compute_visible_offsets)

    def predict_route(self, route: Route) -> Iterator[Prediction]:
        """One prediction for each sample. The route starts without a position."""
        has_track, coasted_m, search_m = False, 0.0, 0.0
        for point, height_m, heading_deg, length_m in zip(
            route.points, route.heights_m, route.headings_deg, route.lengths_m, strict=True
        ):
            blocking_reason = self._find_blocking_reason(
                point, float(height_m), float(heading_deg), has_track
            )
            if blocking_reason is None and (has_track or search_m <= 0):
                has_track, coasted_m = True, 0.0
                yield Prediction(FixKind.MAP, None)
                continue
            coasted_m += length_m
            range_m = min(_MAX_ODOMETRY_M, _MAX_ODOMETRY_PER_HEIGHT * height_m)
            if has_track and blocking_reason not in _STOPS_ODOMETRY and coasted_m <= range_m:
                yield Prediction(FixKind.ODOMETRY, blocking_reason)
                continue
            has_track = False
            search_m = (
                _REACQUISITION_M
                if blocking_reason
                else search_m - max(length_m, _MIN_SEARCH_STEP_M)
            )
            yield Prediction(FixKind.NONE, blocking_reason or BlockingReason.SEARCHING)

    def suggest_altitude_m(self, route: Route) -> float | None:
        """The lowest constant altitude above home that passes with a margin, or else at all."""
        base_m = round(float(route.terrain_m.max()), -1)

        @cache
        def has_position_throughout(height_m: float) -> bool:
            predictions = self.predict_route(route.set_altitude(base_m + height_m))
            return all(prediction.kind is not FixKind.NONE for prediction in predictions)

        # Without a margin of one step, the suggestion would sit at the edge of the rules.
        for heights_m in (*pairwise(_CANDIDATE_HEIGHTS_M), *((h,) for h in _CANDIDATE_HEIGHTS_M)):
            if all(map(has_position_throughout, heights_m)):
                return base_m + heights_m[-1]
        return None

    def _find_blocking_reason(
        self, point: Array, height_m: float, heading_deg: float, has_track: bool
    ) -> BlockingReason | None:
        if height_m <= 0:
            return BlockingReason.BELOW_TERRAIN
        if self._confidence_map is None:
            return BlockingReason.NO_MAP
        if self._footprint is None:
            return BlockingReason.HORIZON
        side_m = self._footprint.size * height_m
        if height_m < _MIN_HEIGHT_M or side_m < _MIN_VIEW_SIDE_M:
            return BlockingReason.TOO_LOW
        confidence = self._sample_view(point, height_m, heading_deg)
        mapped = confidence[np.isfinite(confidence)]
        if len(mapped) <= _MIN_MAPPED_SHARE * len(confidence):
            return BlockingReason.OFF_MAP
        if mapped.mean() < _MIN_ODOMETRY_CONFIDENCE:
            return BlockingReason.FEATURELESS
        evidence_m = mapped.mean() ** 2 * side_m * np.sqrt(len(mapped) / len(confidence))
        threshold_m = _MIN_TRACKING_EVIDENCE_M if has_track else _MIN_ACQUISITION_EVIDENCE_M
        return BlockingReason.WEAK_IMAGERY if evidence_m < threshold_m else None

    def _sample_view(self, point: Array, height_m: float, heading_deg: float) -> Array:
        """The match confidence of each patch in view; NaN off the map."""
        assert self._confidence_map and self._footprint
        level = self._confidence_map.select_level(self._footprint, height_m)
        offsets = self._get_visible_offsets(level, round(height_m))
        points = point + offsets @ make_yaw_rotation(heading_deg).T
        return self._confidence_map.sample_confidence(level, points)

    def _compute_visible_offsets(self, level: float, height_m: int) -> Array:
        """East, north from the aircraft of the patches that the matcher would use."""
        assert self._footprint
        offsets = height_m * self._footprint.get_centre(self._mount) + _LATTICE * PATCH_PX * level
        rays = np.column_stack([offsets, np.full(len(offsets), -height_m)])
        is_visible = self._camera.contains(
            self._camera.project(rays @ self._mount.optical_to_world)
        )
        is_near = np.linalg.norm(offsets, axis=1) < _MAX_RANGE_PER_HEIGHT * height_m
        return np.asarray(offsets[is_visible & is_near])
