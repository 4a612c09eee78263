"""Matching of the current view: the frame or, in low flight, the mosaic of recent frames."""

from dataclasses import replace

import numpy as np

from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.localization.acquisition import Acquisition, SearchRegion
from pilotage.onboard.localization.map_matcher import MapMatch, MapMatcher
from pilotage.onboard.localization.mosaic import (
    VIRTUAL_HEIGHT_M,
    RollingMosaic,
    convert_match,
    make_virtual_parameters,
)
from pilotage.onboard.localization.position_filter import PositionFilter
from pilotage.onboard.localization.search_budget import SearchBudget
from pilotage.onboard.localization.view_parameters import POSITION, MatchQuery

MIN_FOOTPRINT_M = 14.0  # less ground holds too few patches to be matched
WEAK_RATIO = 5.0  # a match with a lower log-likelihood ratio is worth another attempt
# Added to the prior of the solver, which must stay free to disagree with the filter.
SOLVER_PRIOR_SD = np.array([30, 30, 0.2, 0.012, 0.012, 0.012, 0.02, 15])
_MAX_SHIFT_IN_SCENES = 0.06


class ViewMatcher:
    def __init__(self, matcher: MapMatcher, budget: SearchBudget) -> None:
        self.mosaic = RollingMosaic()
        self._matcher, self._acquisition = matcher, Acquisition(matcher, budget)
        self._is_mosaic_turn = False

    def restart_search(self) -> None:
        self._acquisition.restart()
        self._is_mosaic_turn = False

    def refine_frame(
        self, query: MatchQuery, position_filter: PositionFilter, terrain: TerrainModel | None
    ) -> MapMatch | None:
        prior = position_filter.parameters.add_noise(SOLVER_PRIOR_SD**2)
        match = self._matcher.refine(query, prior, terrain)
        shift_m = np.abs(match.parameters - prior.mean)[POSITION].max() if match else 0
        if match and shift_m > _MAX_SHIFT_IN_SCENES * match.scene_size_m:
            # The frame was rectified for a pose too far from the fitted one.
            prior = replace(prior, mean=match.parameters)
            return self._matcher.refine(query, prior, match.terrain) or match
        return match

    def refine_view(
        self, query: MatchQuery, position_filter: PositionFilter, terrain: TerrainModel | None
    ) -> MapMatch | None:
        """The frame's match, or the mosaic's if the frame's is weak and the mosaic's better."""
        match = self.refine_frame(query, position_filter, terrain)
        ratio = match.log_likelihood_ratio if match else -np.inf
        mosaic = self.mosaic.make_query(query.is_inverted) if ratio < WEAK_RATIO else None
        if mosaic is None:
            return match
        parameters = position_filter.parameters.mean
        virtual = self._acquisition.refine_repeatedly(mosaic, make_virtual_parameters(parameters))
        if virtual is None or virtual.log_likelihood_ratio < ratio:
            return match
        height_m = self.mosaic.compute_assumed_height(query)
        return convert_match(virtual, mosaic, query, parameters, height_m)

    def search_view(
        self, query: MatchQuery, region: SearchRegion, footprint_m: float
    ) -> list[MapMatch]:
        """Search with the mosaic and with the frame in turn."""
        is_matchable = footprint_m >= MIN_FOOTPRINT_M
        self._is_mosaic_turn = not (self._is_mosaic_turn and is_matchable)
        mosaic = self.mosaic.make_query(query.is_inverted) if self._is_mosaic_turn else None
        if mosaic is None:
            return self._acquisition.find_matches(query, region) if is_matchable else []
        parameters = make_virtual_parameters(region.parameters)
        near = self._acquisition.refine_repeatedly(mosaic, parameters)
        if near and near.log_likelihood_ratio > WEAK_RATIO:
            found = [near]
        else:
            virtual = replace(region, parameters=parameters, scene_height_m=VIRTUAL_HEIGHT_M)
            found = self._acquisition.find_matches(mosaic, virtual)
        height_m = self.mosaic.compute_assumed_height(query)
        matches = (convert_match(m, mosaic, query, region.parameters, height_m) for m in found)
        return [match for match in matches if match]
