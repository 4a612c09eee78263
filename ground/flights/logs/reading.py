"""An autopilot's log, whose format is recognised by its content."""

from pathlib import Path

from pyulog import ULog

from pilotage.ground.flights.logs.dataflash import FORMAT_RECORD_HEADER, read_dataflash_log
from pilotage.ground.flights.logs.flight_log import MAX_LOG_GB, FlightLog
from pilotage.ground.flights.logs.tlog import read_tlog
from pilotage.ground.flights.logs.ulog import read_ulog
from pilotage.ground.flights.overrides import ReplayOverrides
from pilotage.onboard.errors import PilotageError


def read_flight_log(path: Path, overrides: ReplayOverrides) -> FlightLog:
    if path.stat().st_size > MAX_LOG_GB * 1e9:
        raise PilotageError(f"{path} is over the limit of {MAX_LOG_GB} GB")
    with path.open("rb") as file:
        header = file.read(4096)
    if not header:
        raise PilotageError(f"{path} is empty")
    if header.startswith(ULog.HEADER_BYTES):
        return read_ulog(path)
    if FORMAT_RECORD_HEADER in header and b"FMT" in header:
        return read_dataflash_log(path, overrides.gimbal_id)
    if header.startswith(b"FMT,"):
        raise PilotageError(f"{path} is an ArduPilot log converted to text: name its .bin")
    kind = overrides.mount if overrides.mount == "servo_gimbal" else "gimbal"
    return read_tlog(path, overrides.system_id, overrides.gimbal_id, kind)
