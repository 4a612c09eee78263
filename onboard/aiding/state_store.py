"""What a daemon that restarts in flight needs from the one before it."""

import logging
import threading
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from pilotage.onboard.aiding.state import EkfSource
from pilotage.onboard.formats.yaml_files import StrictModel
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.localization.snapshot import LocalizerSnapshot
from pilotage.onboard.utils.atomic import replace_atomically
from pilotage.onboard.utils.latest_value import LatestValue

log = logging.getLogger(__name__)

_MAX_AGE_S = 120.0


class NavigatorSnapshot(StrictModel):
    feed_radius_m: float | None = None
    held_point: LatLon | None = None
    has_lifted_off: bool = False
    pad: LatLon | None = None
    is_anchored: bool = False
    is_gps_untested: bool = False
    locked_home: LatLon | None = None


class StateRecord(StrictModel):
    format: Literal[1] = 1
    site: LatLon
    uptime_s: float  # the autopilot's, which outlasts a reboot of this computer
    is_armed: bool
    source: EkfSource
    is_pilots_choice: bool
    snapshot: LocalizerSnapshot | None
    navigator: NavigatorSnapshot = NavigatorSnapshot()


class StateStore:
    def __init__(self, path: Path, site_origin: LatLon) -> None:
        self.site_origin = site_origin
        self.records: LatestValue[StateRecord] = LatestValue()
        self._path = path
        self._is_failing = False
        path.touch()  # an unwritable directory should fail at start-up, on the ground
        try:
            self.previous: StateRecord | None = StateRecord.model_validate_json(path.read_bytes())
        except ValidationError:
            self.previous = None

    def get_current_record(self, uptime_s: float) -> StateRecord | None:
        """`previous`, if it is recent and the autopilot has been running since."""
        record = self.previous
        is_current = record and 0 <= uptime_s - record.uptime_s < _MAX_AGE_S
        return record if record and is_current and record.site == self.site_origin else None

    def run(self, stop: threading.Event) -> None:
        """Write on a thread of its own, as a memory card can stall for seconds."""
        written = None
        while not stop.is_set():
            if record := self.records.wait_for_newer(written, 0.2):
                written = record
                self.flush()

    def flush(self) -> None:
        if (record := self.records.value) is None:
            return
        try:
            with replace_atomically(self._path, is_durable=True) as staged:
                staged.write_text(record.model_dump_json() + "\n")
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                log.error("%s is not saved: %s", self._path, error.strerror)
            self._is_failing = True
