"""A rolling mosaic of rectified frames, matched where one frame shows too little ground."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.camera.pyramid import ImagePyramid
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.geometry.raster import Grid
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.localization.map_matcher import MapMatch
from pilotage.onboard.localization.rectification import Ortho, rectify
from pilotage.onboard.localization.view_parameters import (
    LEVEL,
    LOG_FOCAL,
    MOUNT,
    PARAMETER_COUNT,
    POSITION,
    YAW_OFFSET,
    MatchQuery,
)

MAX_FOOTPRINT_M = 36.0
"""A larger footprint is matched alone."""
VIRTUAL_HEIGHT_M = 40.0
"""Seen from this low, the solver's relief absorbs the odometry's errors of scale."""
_STEP_M, _TILE_PX, _MOSAIC_PX = 0.5, 128, 224
_TILE_SPACING_M, _MIN_LENGTH_M, _MAX_LENGTH_M = 3.0, 25.0, 80.0
_DRIFT_PER_M, _MAX_GAP_M = 0.17, 12.0
_MAX_LEVER = 1.0  # of the scene's centre, in heights
# Of the scene centre's east and north, the yaw offset and the log of the ground sample distance.
_MATCH_SD = np.array([2.5, 2.5, np.radians(3), 0.15])


class _Tile(NamedTuple):
    centre: Array
    ortho: Ortho
    level_m: float  # the height of the scene above take-off that it was rectified for


class RollingMosaic:
    """It lies in the odometry's frame, whose north is the logged compass's."""

    def __init__(self) -> None:
        self._tiles: deque[_Tile] = deque(maxlen=round(_MAX_LENGTH_M / _TILE_SPACING_M))
        self._position = np.zeros(2)
        self._scene_centre = np.zeros(2)
        self._last_shift: Array | None = None
        self._gap_m = 0.0

    def add_frame(
        self, query: MatchQuery, parameters: Array, height_m: float, shift: Array | None
    ) -> None:
        """`shift` is the step since the previous frame. The last one stands in for a short gap."""
        if shift is not None:
            self._last_shift, self._gap_m = shift, 0.0
        elif self._last_shift is not None:
            self._gap_m += max(float(np.linalg.norm(self._last_shift)), _MAX_GAP_M / 4)
            shift = self._last_shift if self._gap_m <= _MAX_GAP_M else None
        parameters = parameters.copy()
        parameters[YAW_OFFSET] = 0
        geometry = query.compute_geometry(parameters)
        if shift is None or geometry is None or np.hypot(*geometry.scene_direction) > _MAX_LEVER:
            self._tiles.clear()
            return
        self._position = self._position + shift
        centre = self._scene_centre = self._position + height_m * geometry.scene_direction
        if self._tiles and np.linalg.norm(centre - self._tiles[-1].centre) < _TILE_SPACING_M:
            return
        while self._tiles and np.linalg.norm(centre - self._tiles[0].centre) > _MAX_LENGTH_M:
            self._tiles.popleft()
        grid = Grid.from_centre(np.rint(centre), _TILE_PX, _STEP_M)
        pose = Pose(np.append(self._position, height_m), geometry.pose.attitude)
        plane = TerrainModel.from_prior()
        ortho = rectify(
            query.pyramid, pose, plane, grid, _TILE_PX, geometry.camera, query.fixed_mask
        )
        self._tiles.append(_Tile(centre, ortho, query.height_m - height_m))

    def compute_assumed_height(self, query: MatchQuery) -> float:
        """The camera's height above the tiles' mean level, which a match's scale refers to."""
        return max(query.height_m - float(np.mean([tile.level_m for tile in self._tiles])), 1.0)

    def make_query(self, is_inverted: bool) -> MatchQuery | None:
        """The mosaic as the frame of a virtual camera straight above the newest scene centre."""
        centres = np.array([tile.centre for tile in self._tiles])
        if len(centres) < 2 or np.linalg.norm(centres[-1] - centres[0]) < _MIN_LENGTH_M:
            return None
        middle = np.rint((centres.min(axis=0) + centres.max(axis=0)) / 2)
        size_px = _MOSAIC_PX + 2 * _TILE_PX  # with a margin that every tile fits into
        grid = Grid.from_centre(middle, size_px, _STEP_M)
        image = np.zeros((size_px, size_px, 3), np.uint8)
        distances_m = np.full((size_px, size_px), np.inf, np.float32)
        indices = np.arange(_TILE_PX) - (_TILE_PX - 1) / 2
        radii = np.hypot(indices, indices[:, None])
        for _, tile, _ in self._tiles:  # each pixel comes from the tile with the nearest centre
            column, row = np.rint(grid.to_cells(tile.grid.to_world(np.zeros(2)))).astype(int)
            window = np.s_[row : row + _TILE_PX, column : column + _TILE_PX]
            is_nearer = (tile.mask > 0) & (radii < distances_m[window])
            image[window][is_nearer] = tile.image[is_nearer]
            distances_m[window][is_nearer] = radii[is_nearer]
        inner = np.s_[_TILE_PX:-_TILE_PX, _TILE_PX:-_TILE_PX]
        focal_px = VIRTUAL_HEIGHT_M / _STEP_M
        cx, cy = (grid.to_cells(self._scene_centre) - _TILE_PX).tolist()
        camera = Camera(_MOSAIC_PX, _MOSAIC_PX, focal_px, focal_px, cx, cy)
        unseen = np.isinf(distances_m[inner]).astype(np.uint8) * 255
        pyramid = ImagePyramid(image[inner].copy(), camera)
        return MatchQuery(pyramid, Attitude(0, -90, 0), VIRTUAL_HEIGHT_M, unseen, is_inverted)


def make_virtual_parameters(parameters: Array) -> Array:
    """The view parameters of the mosaic's camera: the same position and heading error."""
    return np.where(np.arange(PARAMETER_COUNT) <= YAW_OFFSET, parameters, 0)


def convert_match(
    match: MapMatch, mosaic: MatchQuery, query: MatchQuery, parameters: Array, height_m: float
) -> MapMatch | None:
    """Express a match of the mosaic in the real frame's view parameters.

    `parameters` are the newest frame's, and `height_m` is the mosaic's assumed height.
    """
    virtual = mosaic.correct_attitude(match.parameters)
    axis = virtual.optical_to_world[:, 2]
    centre = match.parameters[POSITION] - match.scene_height_m * axis[:2] / axis[2]
    height_m *= match.scene_height_m / VIRTUAL_HEIGHT_M / np.exp(match.parameters[LOG_FOCAL])
    parameters = parameters.copy()
    parameters[YAW_OFFSET] = np.radians(virtual.heading_deg)
    steps = 0.01 * np.eye(PARAMETER_COUNT)[YAW_OFFSET : MOUNT.stop]
    geometries = [query.compute_geometry(parameters + step) for step in (0, *steps)]
    directions = [geometry.scene_direction for geometry in geometries if geometry]
    if len(directions) < len(geometries):
        return None
    parameters[POSITION] = centre - height_m * directions[0]
    parameters[LEVEL] = (
        match.parameters[LEVEL]
        + query.height_m
        - height_m
        - VIRTUAL_HEIGHT_M
        + match.scene_height_m
    )

    jacobian = np.zeros((len(_MATCH_SD), PARAMETER_COUNT))
    jacobian[:2, POSITION], jacobian[:2, LEVEL] = np.eye(2), -directions[0]
    jacobian[:2, YAW_OFFSET : MOUNT.stop] = (
        np.subtract(directions[1:], directions[0]).T * height_m / 0.01
    )
    jacobian[2, YAW_OFFSET], jacobian[2, MOUNT] = 1, -query.attitude.optical_to_world[2]
    jacobian[3, LEVEL], jacobian[3, LOG_FOCAL] = -1 / height_m, -1
    flat = replace(match.terrain, mean=0 * match.terrain.mean, level_m=parameters[LEVEL])
    # The newest frame is tied to the matched ground only by odometry.
    drift_sd_m = _DRIFT_PER_M * np.linalg.norm(centre - match.scene_centre)
    deviations = np.hypot(_MATCH_SD, [drift_sd_m, drift_sd_m, 0, 0])
    return replace(
        match,
        parameters=parameters,
        information=jacobian.T / deviations**2 @ jacobian,
        gradient=np.zeros(PARAMETER_COUNT),
        terrain=flat,
        scene_height_m=height_m,
        scene_size_m=_MAX_LENGTH_M,
        relies_on_odometry=True,
    )
