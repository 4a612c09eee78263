"""Pixels to coordinates and back. All that it needs of a frame is in the result's `camera`."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geolocation.camera_state import CameraState, GroundPoint, PoseSource
from pilotage.onboard.geolocation.obstacles import BuildingPrisms
from pilotage.onboard.geolocation.surface import Surface, sample_terrain
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.camera_pose_estimate import CameraPoseEstimate
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Pose
from pilotage.onboard.localization.kalman import compute_ellipse_radius_95
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import Tag

MAX_RANGE_M = 5000.0
_FOOTPRINT_RANGE_IN_HEIGHTS = 6.0  # beyond it the view is too oblique to count as covered
_MIN_CLEARANCE_M = 1.0
_CLUTTER_HEIGHT_SD_M = 3.0  # trees and structures that the site does not list
_SCENE_SMOOTHING_M = 70.0  # about the spacing of the terrain model's nodes
_SIGMAS_95 = 1.96
_FINE_STEP_COUNT, _COARSE_STEP_COUNT = 1500, 60
# The image centre, then the border clockwise from the top left, as fractions of the image.
_OUTLINE = np.array(
    [[0.5, 0.5], [0, 0], [0.5, 0], [1, 0], [1, 0.5], [1, 1], [0.5, 1], [0, 1], [0, 0.5]]
)


@dataclass(frozen=True)
class _View:
    """A `CameraState` in the map's frame."""

    state: CameraState
    pose: Pose
    lens: Camera
    surface: Surface


class Geolocator:
    def __init__(self, site: Site, camera: Camera) -> None:
        self._site, self._camera = site, camera
        self._buildings = BuildingPrisms(site.buildings)

    def describe_camera(
        self, estimate: CameraPoseEstimate, telemetry: TelemetrySample
    ) -> CameraState:
        """Convert `estimate` to GNSS coordinates, and add its aim point and footprint."""
        pose, terrain, lens = estimate.pose, estimate.terrain, estimate.camera
        size = np.array([lens.width, lens.height])
        optical = _normalize(lens.unproject(_OUTLINE * size - 0.5))
        directions = optical @ pose.attitude.optical_to_world.T
        below_m = float(pose.position[2] - terrain.compute_heights(pose.position[None, :2])[0])
        clearance_m = max(below_m, _MIN_CLEARANCE_M)
        level_ranges_m = clearance_m / np.maximum(
            -directions[:, 2], 1 / _FOOTPRINT_RANGE_IN_HEIGHTS
        )
        takeoff_amsl_m = telemetry.takeoff_amsl_m
        if (
            takeoff_amsl_m is None
            and terrain.elevation
            and self._site.elevation_datum == "sea-level"
        ):
            takeoff_amsl_m = terrain.takeoff_amsl_m
        lat, lon = self._site.frame.to_lat_lon(pose.position[:2] - estimate.map_offset)
        height_m = float(pose.position[2])
        east_m, north_m = estimate.map_offset.round(2).tolist()
        state = CameraState(
            lat=round(lat, 8),
            lon=round(lon, 8),
            height_m=round(height_m, 2),
            height_above_ground_m=round(below_m, 1),
            amsl_m=None if takeoff_amsl_m is None else round(height_m + takeoff_amsl_m, 2),
            roll_deg=round(float(pose.attitude.roll_deg), 3),
            pitch_deg=round(float(pose.attitude.pitch_deg), 3),
            yaw_deg=round(float(pose.attitude.yaw_deg) % 360, 3),
            width=self._camera.width,
            height=self._camera.height,
            hfov_deg=_sum_angles(optical[0], optical[[4, 8]]),
            vfov_deg=_sum_angles(optical[0], optical[[2, 6]]),
            focal_scale=round(lens.fx / lens.width * self._camera.width / self._camera.fx, 5),
            source=PoseSource.VISION if estimate.is_from_map else PoseSource.GPS,
            position_sd_m=round(math.hypot(estimate.position_sd_m, estimate.map_offset_sd_m), 2),
            yaw_sd_deg=round(float(estimate.yaw_sd_deg), 2),
            pitch_sd_deg=round(float(estimate.pitch_sd_deg), 2),
            map_offset_m=(east_m, north_m),
            terrain=sample_terrain(
                terrain, pose.position, directions[:, :2] * level_ranges_m[:, None]
            ),
        )
        view = _View(state, pose, lens, Surface(state.terrain, pose.position, self._site.elevation))
        ranges_m = view.surface.intersect(
            pose.position, directions, MAX_RANGE_M, _COARSE_STEP_COUNT
        )
        aim_point = None
        if np.isfinite(ranges_m[0]):
            point = pose.position + ranges_m[0] * directions[0]
            aim_point = self._make_point(view, point, _estimate_level_radius(view, point))
        return replace(
            state,
            aim_point=aim_point,
            footprint=self._make_footprint(view, directions[1:], ranges_m[1:], clearance_m),
        )

    def add_radii(self, state: CameraState, tags: list[Tag]) -> list[Tag]:
        """Give each tag the radius of a point geolocated at its building."""
        if not tags:
            return tags
        view = self._make_view(state)
        positions = self._site.frame.to_local(np.array([(tag.lat, tag.lon) for tag in tags]))
        points = np.column_stack([positions, view.surface.compute_heights(positions)])
        height_sds_m = view.surface.compute_height_sd(positions)
        return [
            replace(tag, radius_m=round(_estimate_level_radius(view, point, height_sd_m), 1))
            for tag, point, height_sd_m in zip(tags, points, height_sds_m.tolist(), strict=True)
        ]

    def geolocate(self, state: CameraState | None, x: float, y: float) -> GroundPoint | None:
        """The first terrain or building at pixel (`x`, `y`); None for sky or without a pose."""
        if not (-0.5 <= x <= self._camera.width and -0.5 <= y <= self._camera.height):
            raise PilotageError(
                f"pixel ({x}, {y}) is outside the {self._camera.width}x{self._camera.height} frame"
            )
        if state is None:
            return None
        view = self._make_view(state)
        ray = _normalize(view.lens.unproject(np.array([[x, y]])))[0]
        direction = view.pose.attitude.optical_to_world @ ray
        point = self._cast_ray(view, direction)
        if point is not None and state.source == PoseSource.VISION:
            # Map matching measures the mean height of ground and roofs; the ground is lower.
            roofs_m = self._buildings.compute_mean_height(point[:2], _SCENE_SMOOTHING_M)
            view.surface.shift_level(-roofs_m)
            point = self._cast_ray(view, direction)
        if point is None:
            return None
        # Casting the ray again from above and below finds the effect of slopes, ridges and roof
        # edges. Outlines may follow the map or GNSS, so each cast tries both.
        vertical_sd_m = _compute_vertical_sd(view, point)
        spread_m = 0.0
        for sigmas in (-_SIGMAS_95, _SIGMAS_95):
            for shift in {(0.0, 0.0), state.map_offset_m}:
                other = self._cast_ray(view, direction, sigmas, vertical_sd_m, shift)
                distance_m = MAX_RANGE_M if other is None else math.dist(other[:2], point[:2])
                spread_m = max(spread_m, distance_m)
        return self._make_point(view, point, _combine_radius(view, point, spread_m / _SIGMAS_95))

    def project(self, state: CameraState, points: list[GroundPoint]) -> Array:
        """The (n, 2) pixels of `points`, with NaN for those out of view."""
        view = self._make_view(state)
        positions = self._site.frame.to_local(np.array([(p.lat, p.lon) for p in points]))
        world = np.column_stack([positions + state.map_offset_m, [p.height_m for p in points]])
        pixels = view.lens.project(view.pose.to_optical(world))
        return np.where(view.lens.contains(pixels)[:, None], pixels, np.nan)

    def _make_view(self, state: CameraState) -> _View:
        position = self._site.frame.to_local(LatLon(state.lat, state.lon)) + state.map_offset_m
        camera, scale = self._camera, state.focal_scale
        return _View(
            state,
            Pose(np.append(position, state.height_m), state.attitude),
            replace(camera, fx=camera.fx * scale, fy=camera.fy * scale),
            Surface(state.terrain, position, self._site.elevation),
        )

    def _cast_ray(
        self,
        view: _View,
        direction: Array,
        sigmas: float = 0.0,
        vertical_sd_m: float = 0.0,
        outline_shift: tuple[float, float] = (0.0, 0.0),
    ) -> Array | None:
        """The first intersection, with the scene raised by `sigmas` standard deviations."""
        origin = view.pose.position - [0, 0, sigmas * vertical_sd_m]
        if origin[2] <= view.surface.compute_heights(origin[None, :2])[0]:
            return origin if sigmas else None
        terrain_m = view.surface.intersect(origin, direction[None], MAX_RANGE_M, _FINE_STEP_COUNT)
        range_m = self._buildings.intersect(
            origin - [*outline_shift, 0],
            direction,
            min(terrain_m[0], MAX_RANGE_M),
            view.surface,
            sigmas,
        )
        return origin + range_m * direction if range_m < MAX_RANGE_M else None

    def _make_point(self, view: _View, point: Array, radius_m: float) -> GroundPoint:
        lat, lon = self._site.frame.to_lat_lon(point[:2] - view.state.map_offset_m)
        return GroundPoint(
            round(lat, 8),
            round(lon, 8),
            round(radius_m, 1),
            round(float(point[2]), 1),
            round(math.dist(point, view.pose.position), 1),
        )

    def _make_footprint(
        self, view: _View, directions: Array, ranges_m: Array, clearance_m: float
    ) -> tuple[tuple[float, float], ...]:
        horizontal = np.maximum(np.linalg.norm(directions[:, :2], axis=1), 1e-9)
        limit_m = _FOOTPRINT_RANGE_IN_HEIGHTS * clearance_m
        distances_m = ranges_m * horizontal
        if (distances_m >= limit_m).all():
            return ()
        offsets = directions[:, :2] * (np.minimum(distances_m, limit_m) / horizontal)[:, None]
        corners = view.pose.position[:2] - view.state.map_offset_m + offsets
        return tuple(
            (round(lat, 6), round(lon, 6)) for lat, lon in map(self._site.frame.to_lat_lon, corners)
        )


def _normalize(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _sum_angles(axis: Array, rays: Array) -> float:
    return round(float(np.degrees(np.arccos(np.clip(rays @ axis, -1, 1))).sum()), 2)


def _split_range(view: _View, point: Array) -> tuple[float, float]:
    """The horizontal distance to `point`, and its depth below the camera."""
    east_m, north_m, depth_m = (view.pose.position - point).tolist()
    return math.hypot(east_m, north_m), depth_m


def _compute_vertical_sd(view: _View, point: Array, height_sd_m: float | None = None) -> float:
    """The error of scene height that displaces `point` as the height and pitch errors do."""
    distance_m, depth_m = _split_range(view, point)
    if height_sd_m is None:
        height_sd_m = float(view.surface.compute_height_sd(point[None, :2])[0])
    lever_m = math.sqrt(distance_m**2 + 2 * depth_m**2)
    return math.hypot(
        height_sd_m, _CLUTTER_HEIGHT_SD_M, lever_m * math.radians(view.state.pitch_sd_deg)
    )


def _combine_radius(view: _View, point: Array, radial_sd_m: float) -> float:
    """Add the errors of position, tilt and yaw to `radial_sd_m`, along the line of sight."""
    distance_m, depth_m = _split_range(view, point)
    state = view.state
    isotropic_m2 = state.position_sd_m**2 + (depth_m * math.radians(state.pitch_sd_deg)) ** 2
    lateral_m2 = (distance_m * math.radians(state.yaw_sd_deg)) ** 2
    radius_m = compute_ellipse_radius_95(isotropic_m2 + radial_sd_m**2, isotropic_m2 + lateral_m2)
    return min(radius_m, MAX_RANGE_M)


def _estimate_level_radius(view: _View, point: Array, height_sd_m: float | None = None) -> float:
    """The radius of `point` if the terrain around it is level."""
    distance_m, depth_m = _split_range(view, point)
    cotangent = distance_m / max(abs(depth_m), _MIN_CLEARANCE_M)
    return _combine_radius(view, point, cotangent * _compute_vertical_sd(view, point, height_sd_m))
