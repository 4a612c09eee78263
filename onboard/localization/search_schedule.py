"""The order in which a lost track's hypotheses are searched. It resumes across frames."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from heapq import nsmallest
from itertools import product

YAW_STEP_DEG, LOG_SCALE_STEP = 8.0, 0.15
"""One search covers its own hypothesis and one step of each on either side."""

# By whether the heading has been checked. Until then, the compass may be absent.
_YAW_WEIGHTS = {
    is_checked: {
        3 * YAW_STEP_DEG * index: {0: 1.0, 1: near}.get(abs(index), far) for index in range(-7, 8)
    }
    for is_checked, near, far in ((True, 0.4, 0.15), (False, 0.6, 0.4))
}
# The logarithm of the scene's height over the expected one, or of the focal length's inverse.
_SCALE_WEIGHTS = {
    0.0: 1.0,
    -3 * LOG_SCALE_STEP: 0.3,
    3 * LOG_SCALE_STEP: 0.25,
    -6 * LOG_SCALE_STEP: 0.1,
}
_TILT_DEG = 12.0
_TILT_WEIGHTS = {
    (pitch * _TILT_DEG, roll * _TILT_DEG): 0.2 ** abs(pitch) * 0.15 ** abs(roll)
    for pitch, roll in product((0, -1, 1), repeat=2)
}
_MIN_WEIGHT = 0.003
_NOMINAL_BOOST = 3.0  # most searches end because the ground improves, not because of a fault


@dataclass(frozen=True)
class SearchCell:
    """Offsets from the current estimate."""

    yaw_deg: float
    log_scale: float
    pitch_deg: float
    roll_deg: float
    is_global: bool  # the whole map, rather than the expected position's neighbourhood
    flips_polarity: bool


@cache
def _list_cells(
    global_weight: float, is_grey: bool, is_heading_checked: bool
) -> list[tuple[SearchCell, float]]:
    regions = {False: 1 - global_weight, True: global_weight}
    polarities = {False: 1.0, True: 0.5 if is_grey else 0.03}
    cells = [
        (SearchCell(yaw, scale, pitch, roll, is_global, flips), a * b * c * d * e)
        for (yaw, a), (scale, b), ((pitch, roll), c), (is_global, d), (flips, e) in product(
            _YAW_WEIGHTS[is_heading_checked].items(),
            _SCALE_WEIGHTS.items(),
            _TILT_WEIGHTS.items(),
            regions.items(),
            polarities.items(),
        )
    ]
    top_weight = max(weight for _, weight in cells)
    return [
        (cell, weight * (_NOMINAL_BOOST if weight == top_weight else 1))
        for cell, weight in cells
        if weight >= _MIN_WEIGHT
    ]


class SearchSchedule:
    """Stride scheduling: each cell is searched in proportion to its prior weight."""

    def __init__(self) -> None:
        self._visit_counts: Counter[SearchCell] = Counter()

    def reset(self) -> None:
        self._visit_counts.clear()

    def iterate_cells(
        self, global_weight: float, is_grey: bool, is_heading_checked: bool, max_count: int
    ) -> Iterator[tuple[SearchCell, int]]:
        """Yield distinct cells, each with its earlier visit count. A yielded cell is visited."""
        counts = self._visit_counts
        for cell, _ in nsmallest(
            max_count,
            _list_cells(global_weight, is_grey, is_heading_checked),
            lambda item: (counts[item[0]] + 1) / item[1],
        ):
            counts[cell] += 1
            yield cell, counts[cell] - 1
