"""`pilotage export`."""

from datetime import datetime, timezone
from pathlib import Path

import click

from pilotage.ground.outputs import check_distinct_paths
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.utils.atomic import replace_atomically

_PATH = click.Path(path_type=Path)
_TIME = click.DateTime(["%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S"])


@click.command()
@click.argument("source", metavar="RESULTS", type=_PATH)
@click.option("--site", "site_directory", type=_PATH, required=True, help="The flight's site.")
@click.option(
    "--out", type=_PATH, required=True, help="A .geojson, .kml, .gpx, .csv, .mcap or .html file."
)
@click.option("--flight", type=_PATH, help="The replayed flight, for its GPS track and frames.")
@click.option(
    "--start-time", type=_TIME, help="When the first result was; UTC unless it has a zone."
)
@click.option("--name", help="The flight's name in the export; by default that of RESULTS.")
def export(
    source: Path,
    site_directory: Path,
    out: Path,
    flight: Path | None,
    start_time: datetime | None,
    name: str | None,
) -> None:
    """Export a replay's results, a recording, or a flight that `pilotage ground` stored."""
    from pilotage.ground.export.formats import WRITERS
    from pilotage.ground.export.summary import FlightSummary
    from pilotage.ground.history.opening import locate_log_file, open_log
    from pilotage.onboard.formats.site import open_site

    write_format = WRITERS.get(out.suffix.lower())
    if write_format is None:
        raise PilotageError(f"--out {out} must end in one of {', '.join(WRITERS)}")
    site, log_file = open_site(site_directory), locate_log_file(source)
    frame_tables = [log_file.with_name("frames.csv"), flight and flight / "frames.csv"]
    check_distinct_paths([out], [log_file, *frame_tables])
    log, _ = open_log(source, site, flight)
    log.name = name or log.name
    summary = FlightSummary(log, site)
    if start_time:
        start_time = start_time.replace(tzinfo=start_time.tzinfo or timezone.utc)
        log.utc_offset_s = start_time.timestamp() - summary.start_s
    with replace_atomically(out) as staged:
        write_format(summary, staged)
    for warning in log.warnings:
        click.echo(f"Warning: {warning}", err=True)
    point_count = sum(len(segment.positions) for segment in summary.segments)
    click.echo(
        f"{out}: {point_count} track points, {len(summary.buildings)} buildings, "
        f"{len(summary.marks)} marked points",
        err=True,
    )
