"""Which frames of a fast video are matched to the map."""

from dataclasses import replace

from pilotage.onboard.localization.map_matcher import MapMatch
from pilotage.onboard.localization.position_filter import VELOCITY, PositionFilter
from pilotage.onboard.localization.view_parameters import POSITION

_MATCH_PERIOD_S = 0.09  # every third frame at 30 frames a second
_MAX_SPEED_SD_M_S = 5.0
_STEADY_AFTER_JUMP_S = 1.0


class MatchSchedule:
    """Frames that are under a period apart show the same ground, so their matches share errors.

    It counts the flight's time, so that no result depends on the computer's speed.
    """

    def __init__(self) -> None:
        self._match: MapMatch | None = None
        self._match_s = 0.0

    def store_match(self, match: MapMatch | None, time_s: float) -> None:
        """After None, each frame is matched."""
        self._match, self._match_s = match, time_s

    def extrapolate_match(self, track: PositionFilter, time_s: float) -> MapMatch | None:
        """The stored match, moved to `time_s`; None if that frame needs a match of its own."""
        age_s = time_s - self._match_s
        if self._match is None or not 0 < age_s < _MATCH_PERIOD_S:
            return None
        is_steady = track.since_calibration_jump_s > _STEADY_AFTER_JUMP_S
        if not is_steady or track.state.standard_deviations[VELOCITY].max() > _MAX_SPEED_SD_M_S:
            return None
        parameters = self._match.parameters.copy()
        parameters[POSITION] += age_s * track.velocity
        return replace(self._match, parameters=parameters)
