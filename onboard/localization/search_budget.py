"""How much a frame may search. It counts work, not time, so that a replay is deterministic."""

TILES_PER_UNIT = 3.5
"""One unit is one refinement, one view that is encoded for a search, or this many tiles."""

# Video keeps its rate, and sparse photos get a complete search: the budget grows with the time
# since the previous frame. A token bucket limits that to a burst, because a search that goes on
# is probably over ground that cannot be matched.
_STEADY_UNITS, _STEADY_INTERVAL_S = 2.4, 1.0
_BURST_UNITS_PER_S, _MAX_FRAME_UNITS, _BUCKET_UNITS = 27.0, 90.0, 200.0
_GPS_BURST_SHARE = 0.35  # with GPS no fix is urgent, so the bucket should outlast the climb
_MIN_BURST_INTERVAL_S = 0.12  # so that a lost frame of video costs at most three tracked ones
_MAX_FOLLOW_UP_UNITS = 1.5  # weak candidates must not starve the search


class SearchBudget:
    def __init__(self) -> None:
        self.remaining_units = 0.0
        """Of this frame. A frame that overspends leaves a debt to the next."""
        self._bucket_units, self._dt_s = _BUCKET_UNITS, _STEADY_INTERVAL_S

    @property
    def _steady_units(self) -> float:
        return _STEADY_UNITS * max(self._dt_s / _STEADY_INTERVAL_S, 1)

    def advance_time(self, dt_s: float) -> None:
        self._dt_s = dt_s
        self._bucket_units = min(self._bucket_units + self._steady_units, _BUCKET_UNITS)
        self.remaining_units = min(self.remaining_units, 0)

    def allocate(self, follow_up_count: int, *, allows_burst: bool, has_gps: bool) -> None:
        """Start a frame's search, after `follow_up_count` refinements of earlier candidates."""
        burst_units = (self._dt_s - _MIN_BURST_INTERVAL_S) * _BURST_UNITS_PER_S
        is_first_search = self._bucket_units == _BUCKET_UNITS  # or the first after a long pause
        if has_gps and not is_first_search:
            burst_units *= _GPS_BURST_SHARE
        burst_units = min(burst_units, self._bucket_units) * allows_burst
        self.remaining_units += min(max(burst_units, self._steady_units), _MAX_FRAME_UNITS)
        self.spend(min(follow_up_count, _MAX_FOLLOW_UP_UNITS))

    def spend(self, units: float) -> None:
        self.remaining_units -= units
        self._bucket_units -= units
