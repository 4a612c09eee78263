"""The past flights that the page can show: those stored, and those named on the command line."""

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pilotage.ground.history.entries import Entry, Position
from pilotage.ground.history.log import FlightLog
from pilotage.ground.history.opening import open_log
from pilotage.ground.history.stored_flights import list_stored_flights, read_stored_flight
from pilotage.ground.live.playback import Playback
from pilotage.onboard.formats.site import Site

_MIN_POSITION_PERIOD_S = 0.45


@dataclass(frozen=True)
class PastFlight:
    log: FlightLog
    page_entries: list[Entry]
    playback: Playback | None = None


def _thin_positions(entries: list[Entry]) -> list[Entry]:
    """Keeps the first position of each segment, and those `_MIN_POSITION_PERIOD_S` apart."""
    kept: list[Entry] = []
    kept_s: dict[str, float] = {}
    for entry in entries:
        if isinstance(entry, Position):
            track = entry.source.track_name
            elapsed_s = entry.time_s - kept_s.get(track, -math.inf)
            if elapsed_s < _MIN_POSITION_PERIOD_S and not entry.starts_segment:
                continue
            kept_s[track] = entry.time_s
        kept.append(entry)
    return kept


@lru_cache(maxsize=2)
def _load_stored_flight(path: Path, _size_bytes: int) -> PastFlight:
    log = read_stored_flight(path)
    return PastFlight(log, _thin_positions(log.entries))


class FlightLibrary:
    def __init__(
        self, site: Site, directory: Path, paths: tuple[Path, ...], flight_path: Path | None
    ) -> None:
        """`flight_path` is the flight that the results among `paths` were replayed from."""
        self._site, self._directory = site, directory
        self.opened: dict[str, PastFlight] = {}
        for number, path in enumerate(paths, 1):
            log, reader = open_log(path, site, flight_path)
            playback = Playback(reader, log.flight, site) if reader and log.flight else None
            self.opened[f"file-{number}"] = PastFlight(log, _thin_positions(log.entries), playback)

    def list_flights(self) -> dict[str, str]:
        """Names by id; stored flights come last, the newest first."""
        opened = {flight_id: flight.log.name for flight_id, flight in self.opened.items()}
        return opened | {name: name for name in reversed(self._list_paths())}

    def get_flight(self, flight_id: str) -> PastFlight | None:
        if flight_id in self.opened:
            return self.opened[flight_id]
        path = self._list_paths().get(flight_id)
        return _load_stored_flight(path, path.stat().st_size) if path else None

    def _list_paths(self) -> dict[str, Path]:
        return {p.stem: p for p in list_stored_flights(self._directory, self._site.frame.origin)}
