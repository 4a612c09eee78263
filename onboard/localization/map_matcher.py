"""The extension point between the tracker and a method of matching frames to the map."""

from dataclasses import dataclass
from typing import Protocol

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.terrain import TerrainModel
from pilotage.onboard.localization.kalman import Gaussian
from pilotage.onboard.localization.view_parameters import MatchQuery


@dataclass(frozen=True)
class MapMatch:
    """A fit of the view parameters to the map.

    Without the prior, its cost at `parameters + d` is `gradient @ d + d @ information @ d / 2`.
    `information` is singular along whatever one frame cannot determine.
    """

    parameters: Array
    information: Array
    gradient: Array
    terrain: TerrainModel
    scene_centre: Array  # east, north
    scene_height_m: float  # of the camera above it
    scene_size_m: float  # the side of a square with the area of the matched ground
    log_likelihood_ratio: float  # of the right location against a wrong one
    is_inverted: bool = False  # as in the query
    relies_on_odometry: bool = False  # a match of the mosaic, which cannot convict GPS


@dataclass(frozen=True)
class SearchRequest:
    """One unit of search: it covers a few degrees of yaw and some scale around `parameters`."""

    parameters: Array
    scene_height_m: float  # of the camera above the visible ground
    radius_m: float  # around the position in `parameters`; infinite for the whole map
    visit_count: int  # earlier requests with the same hypothesis, by which a large map is paged
    max_tile_count: int


@dataclass(frozen=True)
class PoseHypothesis:
    score: float  # comparable between the hypotheses of one frame
    parameters: Array


class MapMatcher(Protocol):
    def search(self, query: MatchQuery, request: SearchRequest) -> tuple[list[PoseHypothesis], int]:
        """Return coarse hypotheses, and the number of map tiles that were searched."""

    def refine(
        self, query: MatchQuery, prior: Gaussian, terrain: TerrainModel | None
    ) -> MapMatch | None:
        """Match around `prior.mean`. `terrain` is a recent match's, as an initial value."""
