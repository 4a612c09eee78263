"""Search of the map for a frame whose pose is not known well enough to be refined directly."""

from dataclasses import dataclass, replace
from heapq import nlargest
from math import ceil

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.localization.map_matcher import (
    MapMatch,
    MapMatcher,
    PoseHypothesis,
    SearchRequest,
)
from pilotage.onboard.localization.search_budget import TILES_PER_UNIT, SearchBudget
from pilotage.onboard.localization.search_schedule import SearchCell, SearchSchedule
from pilotage.onboard.localization.view_parameters import (
    LOG_FOCAL,
    MOUNT,
    POSITION,
    YAW_OFFSET,
    MatchQuery,
)

_TILE_COUNT_LIMITS = (8, 128)
_MIN_UNITS_PER_CELL = 2.5
_CELLS_PER_BATCH = 4
_REFINEMENT_SD = np.array([50, 50, 0.2, 0.06, 0.06, 0.06, 0.1, 30])
_MAX_REFINEMENT_COUNT = 4
_PROMISING_RATIO, _DECISIVE_RATIO = 2.0, 17.0
_DISTINCT_M = 12.0
_MAX_GREY_CHROMA = 4.0


@dataclass(frozen=True)
class SearchRegion:
    parameters: Array  # the best current estimate
    scene_height_m: float
    radius_m: float
    global_weight: float  # the share of the budget that ignores the estimated position
    is_heading_checked: bool
    is_calibrated: bool  # by an earlier track


class Acquisition:
    def __init__(self, matcher: MapMatcher, budget: SearchBudget) -> None:
        self._matcher, self._budget = matcher, budget
        self._schedule = SearchSchedule()

    def restart(self) -> None:
        self._schedule.reset()

    def find_matches(self, query: MatchQuery, region: SearchRegion) -> list[MapMatch]:
        """Continue the search. It stops early after a batch with a decisive match."""
        budget = self._budget
        max_tile_count = int(np.clip(budget.remaining_units * TILES_PER_UNIT, *_TILE_COUNT_LIMITS))
        matches: list[MapMatch] = []
        batch: list[tuple[PoseHypothesis, MatchQuery]] = []
        cell_count = ceil(budget.remaining_units / _MIN_UNITS_PER_CELL)
        cells = self._schedule.iterate_cells(
            region.global_weight, _is_grey(query), region.is_heading_checked, cell_count
        )
        for index, (cell, visit_count) in enumerate(cells):
            request = _make_request(region, cell, visit_count, max_tile_count)
            variant = replace(query, is_inverted=query.is_inverted != cell.flips_polarity)
            hypotheses, tile_count = self._matcher.search(variant, request)
            batch += [(hypothesis, variant) for hypothesis in hypotheses]
            budget.spend(1 + tile_count / TILES_PER_UNIT)
            is_last = budget.remaining_units < _MIN_UNITS_PER_CELL or index == cell_count - 1
            if is_last or index % _CELLS_PER_BATCH == 0:
                matches += self._verify_best(batch, cell_count)
                batch = []
            if is_last or any(m.log_likelihood_ratio > _DECISIVE_RATIO for m in matches):
                break
        return matches

    def _verify_best(
        self, batch: list[tuple[PoseHypothesis, MatchQuery]], cell_count: int
    ) -> list[MapMatch]:
        selected: list[tuple[PoseHypothesis, MatchQuery]] = []
        # A larger search has more wrong peaks that score well.
        count = min(2, cell_count) + len(batch) // 16
        for hypothesis, query in nlargest(4 * count, batch, lambda item: item[0].score):
            position = hypothesis.parameters[POSITION]
            is_distinct = all(
                np.linalg.norm(other.parameters[POSITION] - position) > _DISTINCT_M
                for other, _ in selected
            )
            if is_distinct and (not selected or hypothesis.score > 0.75 * selected[0][0].score):
                selected.append((hypothesis, query))
        matches = (self.refine_repeatedly(query, h.parameters) for h, query in selected[:count])
        return [match for match in matches if match]

    def refine_repeatedly(self, query: MatchQuery, parameters: Array) -> MapMatch | None:
        """Each fit rectifies the frame better for the next, until the match stops improving."""
        best = None
        for _ in range(_MAX_REFINEMENT_COUNT):
            prior = Gaussian(parameters, np.diag(_REFINEMENT_SD**2))
            match = self._matcher.refine(query, prior, best.terrain if best else None)
            self._budget.spend(1)
            if match is None or match.log_likelihood_ratio < _PROMISING_RATIO:
                break
            has_converged = best and match.log_likelihood_ratio < best.log_likelihood_ratio + 2
            best, parameters = match, match.parameters
            if has_converged:
                break
        return best


def _is_grey(query: MatchQuery) -> bool:
    pixels = query.pyramid.get_level(0)[::4, ::4]
    return bool(np.ptp(pixels, axis=2).mean() < _MAX_GREY_CHROMA)


def _make_request(
    region: SearchRegion, cell: SearchCell, visit_count: int, max_tile_count: int
) -> SearchRequest:
    """A change of scale is tried as a change of height and as a zoom in turn.

    A fit stays near the one that it starts from, so an uncalibrated lens is suspected first.
    """
    parameters, height_m = region.parameters.copy(), region.scene_height_m
    parameters[YAW_OFFSET] += np.radians(cell.yaw_deg)
    parameters[MOUNT] += np.radians([cell.pitch_deg, 0, cell.roll_deg])
    if visit_count % 2 != region.is_calibrated:
        height_m *= np.exp(cell.log_scale)
    else:
        parameters[LOG_FOCAL] -= cell.log_scale
    radius_m = np.inf if cell.is_global else region.radius_m
    return SearchRequest(parameters, height_m, radius_m, visit_count, max_tile_count)
