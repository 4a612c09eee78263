"""`pilotage calibrate`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pilotage.ground.cli import PATH
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.utils.atomic import replace_atomically
from pilotage.onboard.utils.progress import show_progress_bar

if TYPE_CHECKING:
    from pilotage.calibration.lens_solver import ModelName


@click.group()
def calibrate() -> None:
    """Measure the camera's lens, mounting angles and delay."""


@calibrate.command()
@click.option("--out", type=PATH, default="board.pdf", show_default=True, help="PDF or PNG.")
def board(out: Path) -> None:
    """Write a ChArUco board to print."""
    from pilotage.calibration.board import write_board

    if out.suffix.lower() not in (".pdf", ".png"):
        raise PilotageError(f"{out} must be a .pdf or .png file")
    with replace_atomically(out) as staged:
        write_board(staged)
    click.echo(f"Print {out} and glue it to something flat.")


@calibrate.command()
@click.argument("sources", metavar="IMAGES_OR_VIDEO...", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, default="camera.yaml", show_default=True)
@click.option(
    "--checkerboard", metavar="9x6", help="A plain board's inner corners, across and down."
)
@click.option(
    "--model",
    "model_name",
    type=click.Choice(["pinhole", "rational", "fisheye"]),
    help="By default, the simplest that fits.",
)
def lens(
    sources: tuple[Path, ...], out: Path, checkerboard: str | None, model_name: "ModelName | None"
) -> None:
    """Find focal length and distortion. A poor result is not saved."""
    from pilotage.calibration.board import BoardDetector
    from pilotage.calibration.lens import calibrate_lens
    from pilotage.onboard.formats.camera_file import write_camera

    corners = re.fullmatch(r"([3-9]|[1-3]\d)x([3-9]|[1-3]\d)", (checkerboard or "").lower())
    if checkerboard and not corners:
        raise PilotageError(f"--checkerboard takes inner corners such as 9x6, not {checkerboard!r}")
    detector = BoardDetector((int(corners[1]), int(corners[2])) if corners else None)
    fit = calibrate_lens(sources, detector, model_name, show_progress_bar)
    if fit.advice:
        raise PilotageError(f"not good enough ({fit}): {'; '.join(fit.advice)}")
    with replace_atomically(out) as staged:
        write_camera(staged, fit.camera)
    click.echo(f"{fit}. The board covered the whole image. Saved {out}")


@calibrate.command()
@click.argument("directory", metavar="FLIGHT", type=PATH)
def mount(directory: Path) -> None:
    """Find the mounting angles and camera delay from a flight that the daemon recorded."""
    from pilotage.calibration.mount import calibrate_mount
    from pilotage.onboard.formats.flight import METADATA_FILE, FlightMetadata, read_flight
    from pilotage.onboard.formats.yaml_files import read_yaml

    flight = read_flight(directory)
    if not (directory / METADATA_FILE).exists():
        raise PilotageError(
            f"{directory} has no {METADATA_FILE}: write one with its `mount:` and `delay_s:`"
        )
    metadata = read_yaml(directory / METADATA_FILE, FlightMetadata)
    fit = calibrate_mount(flight, metadata, show_progress_bar)
    deviations = (
        f"angles +- {fit.angle_sd_deg:.2f} degrees, delay +- {1000 * fit.delay_sd_s:.0f} ms"
    )
    if not fit.is_accurate:
        raise PilotageError(
            f"not good enough ({deviations}): fly longer, with brisk turns both ways"
        )
    click.echo(f"# For the `camera:` section of the settings; {deviations}\nmount:")
    for name, value in fit.mount.model_dump().items():
        click.echo(f"  {name}: {value}")
    click.echo(f"delay_s: {fit.delay_s:.3f}")
