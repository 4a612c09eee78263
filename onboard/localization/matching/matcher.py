"""The `MapMatcher` that correlates dense learnt descriptors."""

from dataclasses import replace
from itertools import product

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.raster import Raster
from pilotage.onboard.geometry.terrain import TerrainModel, compute_scene_centre
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.localization.map_matcher import MapMatch, PoseHypothesis, SearchRequest
from pilotage.onboard.localization.matching.correspondences import (
    PATCH_CELLS,
    find_correspondences,
)
from pilotage.onboard.localization.matching.likelihood import (
    compute_agreement,
    compute_log_likelihood_ratio,
)
from pilotage.onboard.localization.matching.map_descriptors import MapDescriptorPyramid
from pilotage.onboard.localization.matching.pose_solver import PoseProblem, estimate_pose
from pilotage.onboard.localization.matching.search import correlate_tiles, list_tiles
from pilotage.onboard.localization.matching.tile_retrieval import TileRetriever
from pilotage.onboard.localization.matching.view_encoder import VIEW_PX, ViewEncoder
from pilotage.onboard.localization.search_schedule import LOG_SCALE_STEP, YAW_STEP_DEG
from pilotage.onboard.localization.view_parameters import LEVEL, POSITION, YAW_OFFSET, MatchQuery

_VARIANTS = [
    (yaw * YAW_STEP_DEG, float(np.exp(scale * LOG_SCALE_STEP)))
    for yaw, scale in product((-1, 0, 1), repeat=2)
]
_MIN_PATCH_COUNT = 4
_WIDE_RADIUS_M = 1500.0
_WIDE_COARSENING = 1.6  # a wide search may use a coarser level, which is four times as fast


class DenseMatcher:
    def __init__(self, site: Site, imagery: Raster, runtime: Runtime) -> None:
        self._map_descriptors = MapDescriptorPyramid(site, imagery, runtime)
        self._encoder = ViewEncoder(self._map_descriptors, runtime)
        self._retriever = TileRetriever(site, imagery, runtime)
        self._terrain = TerrainModel.from_prior(site.elevation)

    def search(self, query: MatchQuery, request: SearchRequest) -> tuple[list[PoseHypothesis], int]:
        geometry, height_m = query.compute_geometry(request.parameters), request.scene_height_m
        if geometry is None:
            return [], 0
        centre = request.parameters[POSITION] + height_m * geometry.scene_direction
        size_m = geometry.footprint.size * height_m
        is_wide = request.radius_m > _WIDE_RADIUS_M
        level = self._encoder.select_level(size_m * (_WIDE_COARSENING if is_wide else 1))
        radius_m = request.radius_m + 0.3 * height_m * np.linalg.norm(geometry.scene_direction)
        bounds = np.concatenate([centre - radius_m, centre + radius_m])
        tiles = list_tiles(self._map_descriptors, level, bounds)
        if not tiles:
            return [], 0
        if len(tiles) > request.max_tile_count:
            pose = replace(geometry.pose, position=np.append(geometry.pose.position[:2], height_m))
            ranked = self._retriever.rank_tiles(query.pyramid, pose, centre, tiles)
            tiles = _select_page(ranked, request.max_tile_count, request.visit_count)

        plane = replace(TerrainModel.from_prior(), level_m=query.height_m - height_m)
        view = self._encoder.encode_view(query, geometry, plane, centre, level)
        hypotheses = []
        for peak in correlate_tiles(self._map_descriptors, view, _VARIANTS, tiles):
            parameters = request.parameters.copy()
            parameters[POSITION] = peak.compute_camera_position(view)
            parameters[YAW_OFFSET] += np.radians(peak.yaw_offset_deg)
            base_m = self._terrain.compute_base_heights(peak.centre[None])[0]
            parameters[LEVEL] = query.height_m - peak.scale * height_m - base_m
            hypotheses.append(PoseHypothesis(peak.score, parameters))
        return hypotheses, len(tiles)

    def refine(
        self, query: MatchQuery, prior: Gaussian, terrain: TerrainModel | None
    ) -> MapMatch | None:
        geometry = query.compute_geometry(prior.mean)
        if geometry is None:
            return None
        terrain = replace(terrain or self._terrain, level_m=prior.mean[LEVEL])
        centre, height_m = compute_scene_centre(geometry.pose, geometry.scene_direction, terrain)
        level = self._encoder.select_level(geometry.footprint.size * height_m)
        terrain = terrain.recentre_lattice(centre, VIEW_PX * level)
        view = self._encoder.encode_view(query, geometry, terrain, centre, level)
        matches = find_correspondences(view, self._map_descriptors)
        patch_count = len(matches) * matches.independence
        if patch_count < _MIN_PATCH_COUNT:
            return None
        view_points = np.column_stack(
            [matches.view_points, terrain.compute_heights(matches.view_points)]
        )
        problem = PoseProblem(
            geometry.camera,
            query.attitude,
            query.height_m,
            geometry.pose.to_optical(view_points),
            matches.view_points,
            matches.map_points,
            matches.confidence * matches.independence,
            view.grid.step_m,
        )
        estimate = estimate_pose(problem, prior, terrain)
        agreement = compute_agreement(matches, estimate.squared_residuals)
        scene_level_m = estimate.terrain.compute_base_heights(matches.map_points).mean()
        return MapMatch(
            estimate.parameters,
            estimate.information,
            estimate.gradient,
            estimate.terrain,
            np.average(matches.map_points, axis=0, weights=agreement + 1e-6),
            max(float(query.height_m - scene_level_m), 1.0),
            float(np.sqrt(patch_count) * PATCH_CELLS * view.grid.step_m),
            compute_log_likelihood_ratio(matches, agreement, estimate.tolerance_areas),
            query.is_inverted,
        )


def _select_page(ranked_tiles: list[Array], page_size: int, visit_count: int) -> list[Array]:
    """Every second visit takes the likeliest tiles, and the others take the rest in turn."""
    page_count = -(-len(ranked_tiles) // page_size)
    page = 1 + visit_count // 2 % (page_count - 1) if visit_count % 2 else 0
    return ranked_tiles[page * page_size :][:page_size]
