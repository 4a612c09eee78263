"""Any file or directory that holds a flight's history, as a flight log."""

from pathlib import Path

from pilotage.ground.flights.opening import open_flight
from pilotage.ground.history.log import FlightLog
from pilotage.ground.history.results_file import ResultsReader
from pilotage.ground.history.stored_flights import read_header, read_stored_flight
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import METADATA_FILE, Flight, read_flight
from pilotage.onboard.formats.site import Site

_RESULTS_FILE = "results.jsonl"


def locate_log_file(path: Path) -> Path:
    """`path` itself, or the results of the recording that it names."""
    if path.is_dir() and not (path / _RESULTS_FILE).is_file():
        raise PilotageError(f"{path} has no {_RESULTS_FILE}: name the --out of `pilotage replay`")
    return path / _RESULTS_FILE if path.is_dir() else path


def open_log(
    path: Path, site: Site, flight_path: Path | None = None
) -> tuple[FlightLog, ResultsReader | None]:
    """Open a stored flight, a recording, or results with the `flight_path` that was replayed."""
    file = locate_log_file(path)
    if read_header(file):
        return read_stored_flight(file), None
    flight: Flight | None = None
    name, warnings = file.stem, []
    if flight_path:
        flight = open_flight(flight_path)
    elif file.name == _RESULTS_FILE and file.with_name(METADATA_FILE).exists():
        name = file.resolve().parent.name
        try:
            flight = read_flight(file.parent)
        except (PilotageError, OSError) as error:
            warnings.append(f"the recording's frames and GPS track were left out: {error}")
    reader = ResultsReader(file, site, flight, name)
    reader.log.warnings += warnings
    return reader.log, reader
