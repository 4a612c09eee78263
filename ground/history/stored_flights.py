"""The flights that `pilotage ground` stores: a header line, then one entry a line."""

import os
from datetime import datetime, timezone
from pathlib import Path

import msgspec

from pilotage.ground.history.entries import Entry, Latitude, Longitude
from pilotage.ground.history.json_lines import MAX_LINE_BYTES, decode_lines
from pilotage.ground.history.log import FlightLog
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.geometry.geodesy import LatLon

FORMAT = 1


class Header(msgspec.Struct, tag_field="kind", tag="header"):
    format: int
    site_origin: tuple[Latitude, Longitude]
    system_id: int


def read_header(path: Path) -> Header | None:
    """None unless `path` is a stored flight."""
    with path.open("rb") as file:
        try:
            return msgspec.json.decode(file.readline(MAX_LINE_BYTES), type=Header)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None


def list_stored_flights(directory: Path, site_origin: LatLon) -> dict[Path, Header]:
    """The flights over one site, oldest first."""
    headers = {path: read_header(path) for path in sorted(directory.glob("*.jsonl"))}
    return {path: h for path, h in headers.items() if h and h.site_origin == site_origin}


def read_stored_flight(path: Path) -> FlightLog:
    log = FlightLog(path.stem, utc_offset_s=0.0)
    for _, entry in decode_lines(path, msgspec.json.Decoder(Header | Entry), log.warnings):
        if not isinstance(entry, Header):
            log.add_entry(entry)
        elif entry.format > FORMAT:
            raise PilotageError(f"{path} has format {entry.format}: upgrade Pilotage")
    return log


def make_flight_path(directory: Path, utc_s: float) -> Path:
    """A path that is not in use, named after `utc_s`."""
    while (
        path := directory / f"{datetime.fromtimestamp(utc_s, timezone.utc):%Y-%m-%dT%H%M%SZ}.jsonl"
    ).exists():
        utc_s += 1
    return path


def append_entries(path: Path, header: Header, entries: list[Entry]) -> None:
    """Write through to the storage device. A line that a crash truncated stays a line apart."""
    with path.open("a+b") as file:
        if file.tell() == 0:
            file.write(msgspec.json.encode(header) + b"\n")
        else:
            file.seek(-1, os.SEEK_END)
            file.write(b"" if file.read(1) == b"\n" else b"\n")
        file.write(msgspec.json.Encoder().encode_lines(entries))
        file.flush()
        os.fsync(file.fileno())
