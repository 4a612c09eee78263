"""Unconfirmed tracks, and the evidence that each has gathered over independent ground."""

from dataclasses import dataclass, replace

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.localization.map_matcher import MapMatch
from pilotage.onboard.localization.position_filter import PositionFilter

MIN_LOG_LIKELIHOOD_RATIO = 1.5
"""A weaker match counts as a miss."""
_MISS_LOG_LIKELIHOOD_RATIO = -2.0
_MAX_LOG_LIKELIHOOD_RATIO = 40.0  # two strong matches are not told apart by their strength
# A wrong location that fitted once tends to fit again, as along a straight road.
_PERSISTENT_RATIO, _PERSISTENT_MOSAIC_RATIO = 4.0, 7.0
# On a wrong map, a symmetric or repeated scene can reach this ratio, and the next this share of it.
_MAX_CHANCE_RATIO, _PERSISTENT_SHARE = 18.0, 0.5
_MAX_MISS_COUNT = 4
_AMBIGUITY_MARGIN = 5.0
_DISTINCT_M = 25.0
_MAX_CANDIDATE_COUNT = 3


@dataclass(frozen=True)
class Candidate:
    filter: PositionFilter
    match: MapMatch | None  # of the current frame
    log_odds: float
    required_log_odds: float
    is_relocation: bool  # rather than a continuation of the confirmed track
    scene_centre: Array
    scene_size_m: float
    last_ratio: float
    is_inverted: bool
    ratio_cap: float
    miss_count: int = 0

    @classmethod
    def from_match(
        cls,
        position_filter: PositionFilter,
        match: MapMatch,
        log_prior: float,
        required_log_odds: float,
        is_relocation: bool,
        ratio_cap: float = np.inf,
    ) -> "Candidate":
        """A ratio that a wrong map can reach counts as at most `ratio_cap`."""
        ratio = min(match.log_likelihood_ratio, _MAX_LOG_LIKELIHOOD_RATIO)
        ratio = min(ratio, ratio_cap + 2 * max(ratio - _MAX_CHANCE_RATIO, 0))
        return cls(
            position_filter,
            match,
            log_prior + ratio,
            required_log_odds,
            is_relocation,
            match.scene_centre,
            match.scene_size_m,
            ratio,
            match.is_inverted,
            ratio_cap,
        )

    def add_match(self, match: MapMatch | None) -> "Candidate":
        """Ground that the previous match covered too is counted once."""
        is_usable = match and match.log_likelihood_ratio > MIN_LOG_LIKELIHOOD_RATIO
        updated = self.filter.update_with_match(match) if match and is_usable else None
        if match is None or updated is None:
            log_odds = self.log_odds + _MISS_LOG_LIKELIHOOD_RATIO
            return replace(self, match=None, log_odds=log_odds, miss_count=self.miss_count + 1)
        distance_m = float(np.linalg.norm(match.scene_centre - self.scene_centre))
        overlap = max(1 - distance_m / max(match.scene_size_m, self.scene_size_m), 0)
        persistent = _PERSISTENT_MOSAIC_RATIO if match.relies_on_odometry else _PERSISTENT_RATIO
        if self.is_first_track:
            persistent = max(persistent, _PERSISTENT_SHARE * self.last_ratio)
        retained = self.log_odds - overlap * self.last_ratio - (1 - overlap) * persistent
        return self.from_match(
            updated, match, retained, self.required_log_odds, self.is_relocation, self.ratio_cap
        )

    @property
    def is_first_track(self) -> bool:
        """Only a match on a map that is not yet proven has a cap."""
        return self.ratio_cap < np.inf

    @property
    def margin(self) -> float:
        return self.log_odds - self.required_log_odds


def prune_candidates(candidates: list[Candidate]) -> list[Candidate]:
    """The best candidates at distinct locations, best first."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda c: c.margin, reverse=True):
        position = candidate.filter.position.mean
        is_distinct = all(
            np.linalg.norm(other.filter.position.mean - position) > _DISTINCT_M
            and np.linalg.norm(other.scene_centre - candidate.scene_centre) > _DISTINCT_M
            for other in kept
        )
        if is_distinct and candidate.miss_count < _MAX_MISS_COUNT and candidate.log_odds > -8:
            kept.append(candidate)
    return kept[:_MAX_CANDIDATE_COUNT]


def find_confirmed(ranked: list[Candidate]) -> Candidate | None:
    """The best candidate, unless another location fits nearly as well, as repeated estates do."""
    if not ranked or ranked[0].match is None or ranked[0].margin < 0:
        return None
    best, *rivals = ranked
    return best if all(best.log_odds > r.log_odds + _AMBIGUITY_MARGIN for r in rivals) else None
