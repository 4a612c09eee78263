"""`pilotage ground`."""

from pathlib import Path

import click
import platformdirs

_PATH, _PORT = click.Path(path_type=Path), click.IntRange(0, 65535)


@click.command(context_settings={"show_default": True})
@click.argument("paths", metavar="[RESULTS]...", type=_PATH, nargs=-1)
@click.option(
    "--site", "site_directory", type=_PATH, required=True, help="A copy of the drone's site."
)
@click.option("--flight", type=_PATH, help="The flight that RESULTS were replayed from.")
@click.option(
    "--flights",
    "flights_directory",
    type=_PATH,
    default=lambda: platformdirs.user_data_path("pilotage") / "flights",
    show_default="in the user's data directory",
    help="Where every flight is stored.",
)
@click.option("--mavlink-host", default="127.0.0.1", help="The address to receive MAVLink on.")
@click.option(
    "--mavlink-port", type=_PORT, default=14445, help="UDP; QGroundControl forwards here."
)
@click.option("--video-host", default="127.0.0.1", help="The address to receive video on.")
@click.option("--video-port", type=_PORT, help="UDP; the port in the daemon's mpegts.url.")
@click.option("--host", default="127.0.0.1", help="The address to serve the page on.")
@click.option("--port", type=_PORT, default=8470)
@click.option("--system-id", type=click.IntRange(1, 255), help="The vehicle, if there are several.")
@click.option("--signing-key-file", type=_PATH, help="Accept only MAVLink signed with this key.")
def ground(
    paths: tuple[Path, ...],
    site_directory: Path,
    flight: Path | None,
    flights_directory: Path,
    mavlink_host: str,
    mavlink_port: int,
    video_host: str,
    video_port: int | None,
    host: str,
    port: int,
    system_id: int | None,
    signing_key_file: Path | None,
) -> None:
    """Serve a map of the live flight and of past ones. RESULTS are recordings or replays."""
    from pilotage.ground.live.station import Station, StationOptions
    from pilotage.onboard.daemon.cli import stop_on_signal
    from pilotage.onboard.formats.site import open_site

    stop = stop_on_signal()
    options = StationOptions(
        flights_directory,
        (mavlink_host, mavlink_port),
        (video_host, video_port or 0),
        (host, port),
        system_id,
        signing_key_file,
        paths,
        flight,
    )
    station = Station(open_site(site_directory), options)
    click.echo(
        f"The live map is at {station.url} ; send MAVLink to UDP port {station.mavlink_port}.\n"
        f"Flights are stored in {flights_directory}."
    )
    station.run(stop)
