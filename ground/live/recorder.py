"""Chooses the vehicle, divides its messages into flights, and stores each as it arrives."""

import logging
from pathlib import Path
from typing import Any

from pilotage.ground.history import stored_flights
from pilotage.ground.history.log import FlightLog
from pilotage.ground.live.flight import LiveFlight, SiteIndex, is_from_pilotage
from pilotage.onboard.formats.site import Site

log = logging.getLogger(__name__)

MAX_ENTRY_COUNT = 1_000_000  # over 20 hours; the flight then continues in a new file
_NEW_FLIGHT_AFTER_S = 1800.0


class FlightRecorder:
    def __init__(self, site: Site, directory: Path, system_id: int | None, now_s: float) -> None:
        """It resumes the newest stored flight if that ended within `_NEW_FLIGHT_AFTER_S`."""
        self._origin, self._index, self._directory = site.frame.origin, SiteIndex(site), directory
        self._selected_id = system_id
        self.system_id = system_id or 0
        """The vehicle of `flight`."""
        self.flight = LiveFlight(FlightLog("", 0.0), self._index)
        self.path: Path | None = None
        self.storage_error: str | None = None
        self._stored_count = 0
        directory.mkdir(parents=True, exist_ok=True)
        stored = stored_flights.list_stored_flights(directory, self._origin)
        paths = [path for path, header in stored.items() if system_id in (None, header.system_id)]
        if paths:
            flight = LiveFlight(stored_flights.read_stored_flight(paths[-1]), self._index)
            if now_s - flight.last_message_s < _NEW_FLIGHT_AFTER_S:
                self.flight, self.path = flight, paths[-1]
                self.system_id = stored[self.path].system_id
                self._stored_count = len(flight.log.entries)

    def add_message(self, message: Any, now_s: float) -> bool:
        """Whether `message` is from the vehicle shown: the first heard to carry Pilotage."""
        sender = message.get_srcSystem()
        if self._selected_id is None and is_from_pilotage(message):
            self._selected_id = sender
        if sender != (self._selected_id or self.system_id) or not sender:
            return False
        self.flight.check_timeouts(now_s)
        if (
            sender != self.system_id
            or now_s - self.flight.last_message_s > _NEW_FLIGHT_AFTER_S
            or len(self.flight.log.entries) >= MAX_ENTRY_COUNT
            or self.flight.is_after_reboot(message)
        ):
            self.store_entries()
            self.path = stored_flights.make_flight_path(self._directory, now_s)
            self.flight = LiveFlight(FlightLog(self.path.stem, 0.0), self._index)
            self.system_id, self._stored_count = sender, 0
        self.flight.add_message(message, now_s)
        return True

    def store_entries(self) -> None:
        """After a failure the entries stay in memory, and the next call tries them again."""
        entries = self.flight.log.entries[self._stored_count :]
        if self.path is None or not entries:
            return
        header = stored_flights.Header(stored_flights.FORMAT, self._origin, self.system_id)
        try:
            stored_flights.append_entries(self.path, header, entries)
        except OSError as error:
            if self.storage_error is None:
                log.error("%s: %s", self.path, error.strerror)
            self.storage_error = str(error.strerror)
        else:
            self._stored_count, self.storage_error = self._stored_count + len(entries), None
