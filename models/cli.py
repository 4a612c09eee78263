"""`pilotage train`: one repeatable command for each network."""

import importlib.util
import logging
from pathlib import Path
from typing import Any

import click

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.utils.progress import show_progress_bar

_DIRECTORY = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("network", type=click.Choice(["dual", "place", "rpn", "cvdt", "adapt"]))
@click.argument("flight", type=click.Path(path_type=Path), required=False)
@click.option(
    "--data", type=_DIRECTORY, envvar="PILOTAGE_DATA", help="Real imagery: see docs/models.md."
)
@click.option("--out", type=_DIRECTORY, default="runs/weights", show_default=True)
@click.option(
    "--start-from", type=_DIRECTORY, help="Continue from the ONNX weights in this directory."
)
@click.option(
    "--effort",
    "step_multiplier",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Scales the steps and data.",
)
@click.option("--siamese", is_flag=True, help="dual, place: share weights between the branches.")
@click.option(
    "--boxes",
    type=click.Path(path_type=Path),
    multiple=True,
    help="rpn, cvdt: a COCO file, or a flight, Drone-BR or Drone-BD directory.",
)
@click.option("--hold-out", metavar="SUBSET", help="Leave out this subset of Drone-BR.")
@click.option(
    "--site",
    type=_DIRECTORY,
    help="adapt: the site of FLIGHT. cvdt: the site with the buildings of --boxes.",
)
@click.option(
    "--albums",
    "photo_collections",
    type=_DIRECTORY,
    help="cvdt: pre-train on a directory of photos for each building.",
)
@click.option(
    "--pooling",
    type=click.Choice(["cross-view", "max", "single"]),
    default="cross-view",
    help="cvdt: how views are joined; single is the paper's DT.",
)
def train(network: str, flight: Path | None, **options: Any) -> None:
    """Train a network and export it to ONNX. An interrupted run resumes.

    `adapt` tunes the map matcher to the camera and ground of FLIGHT, which needs GPS.
    """
    if network == "adapt" and not (flight and options["site"]):
        raise click.UsageError("adapt needs FLIGHT and --site")
    if network != "adapt" and flight:
        raise click.UsageError(f"only adapt takes a FLIGHT; got {flight}")
    if importlib.util.find_spec("torch") is None:
        raise PilotageError("training needs PyTorch: install pilotage[train]")
    from pilotage.models.dual.adaptation import adapt_view_branch
    from pilotage.models.dual.training import train_dual, train_place
    from pilotage.models.identification.training import train_cvdt, train_rpn
    from pilotage.models.run import TrainingRun
    from pilotage.models.workers import configure_opencv

    logging.getLogger("pilotage.models").setLevel(logging.INFO)
    configure_opencv()
    if flight:
        click.echo(
            adapt_view_branch(TrainingRun(**options), flight, options["site"], show_progress_bar)
        )
        return
    trainers = {"dual": train_dual, "place": train_place, "rpn": train_rpn, "cvdt": train_cvdt}
    trainers[network](TrainingRun(**options))
