"""CSV for a spreadsheet: one row for each building, marked point, event and track point."""

import csv
import re
from pathlib import Path

from pilotage.ground.export.summary import FlightSummary

_COLUMNS = "id name lat lon score kind time time_s height_m amsl_m radius_m source".split()
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")


def _protect_text(value: str | float | None) -> str | float | None:
    """A leading apostrophe keeps a spreadsheet from evaluating a text as a formula."""
    if not isinstance(value, str):
        return value
    text = value.replace("\0", " ")
    return f"'{text}" if _FORMULA.match(text) else text


def write_csv(summary: FlightSummary, path: Path) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        # Every text is quoted, so that a `;` in a name splits no cell in any locale.
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(_COLUMNS)
        for mark in summary.list_placemarks():
            cells = vars(mark) | mark.properties | {"time": summary.format_time(mark.time_s)}
            table.writerow(_protect_text(cells.get(column)) for column in _COLUMNS)
        for segment in summary.segments:
            table.writerows(
                (
                    *(None, segment.name, p.lat, p.lon, None, "track"),
                    *(summary.format_time(p.time_s), p.time_s),
                    *(p.height_m, p.amsl_m, p.radius_m, p.source.value),
                )
                for p in segment.positions
            )
