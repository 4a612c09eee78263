"""The export formats, by file suffix."""

from collections.abc import Callable
from pathlib import Path

from pilotage.ground.export.geojson import write_geojson
from pilotage.ground.export.report import write_report
from pilotage.ground.export.summary import FlightSummary
from pilotage.ground.export.table import write_csv
from pilotage.ground.export.templating import write_gpx, write_kml


def _write_mcap(summary: FlightSummary, path: Path) -> None:
    from pilotage.ground.export.mcap import write_mcap  # its ROS 2 types take 0.2 s to load

    write_mcap(summary, path)


WRITERS: dict[str, Callable[[FlightSummary, Path], None]] = {
    ".geojson": write_geojson,
    ".kml": write_kml,
    ".gpx": write_gpx,
    ".csv": write_csv,
    ".mcap": _write_mcap,
    ".html": write_report,
}
