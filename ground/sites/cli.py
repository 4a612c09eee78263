"""`pilotage site`. Heavy imports come after the input is read, so that refusals are quick."""

import os
from pathlib import Path
from typing import Any

import click

from pilotage.ground.cli import PATH, weights_option
from pilotage.ground.outputs import check_distinct_paths, check_figure_suffix
from pilotage.onboard.utils.atomic import replace_atomically
from pilotage.onboard.utils.progress import show_progress_bar

_SHOW_HFOV_DEG, _SHOW_PITCH_DEG = 72.0, -45.0
_site_argument = click.argument("directory", metavar="SITE", type=PATH)
_contact_option = click.option(
    "--contact",
    envvar="PILOTAGE_CONTACT",
    show_envvar=True,
    help="Your e-mail address or URL, sent to the services in the User-Agent.",
)


def _parse_bands(_context: object, _option: object, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if len(parts := text.split(",")) != 3:
        raise click.BadParameter("give three band numbers, such as 3,2,1")
    return tuple(map(click.IntRange(min=1), parts))


@click.group()
def site() -> None:
    """Prepare the area where you will fly."""


@site.command()
@_site_argument
@click.option(
    "--map",
    "maps",
    multiple=True,
    help="A raster, MBTiles, a directory, a tile URL, or a preset such as `auto`; may repeat.",
)
@click.option(
    "--buildings",
    help="GeoJSON, CSV, KML, Shapefile, GeoPackage, OSM, `overpass`, its URL, or `overture`.",
)
@click.option(
    "--elevation", "elevations", multiple=True, help="GeoTIFF, .hgt or `copernicus`; may repeat."
)
@click.option("--elevation-datum", type=click.Choice(["sea-level", "ellipsoid"]))
@click.option("--elevation-unit", type=click.Choice(["m", "ft"]), help="In place of the file's.")
@click.option("--photos", type=PATH, help="A directory of ID/*.jpg or NAME/*.jpg.")
@click.option("--area", help="SOUTH,WEST,NORTH,EAST in degrees, or a .plan or .waypoints file.")
@click.option("--language", metavar="CODE", help="Prefer names in this language, such as en.")
@click.option("--crs", metavar="EPSG:CODE", help="Of rasters that state none.")
@click.option("--bands", metavar="R,G,B", callback=_parse_bands, help="The map's colour bands.")
@click.option("--credit", "credits", multiple=True, help="An attribution to store; may repeat.")
@click.option(
    "--zoom", type=click.IntRange(14, 19), help="Of a tile URL; by default about 0.5 m a pixel."
)
@click.option(
    "--cache", type=PATH, default="~/.cache/pilotage", show_default=True, help="For downloads."
)
@_contact_option
@weights_option
def build(directory: Path, area: str | None, weights: Path | None, **options: Any) -> None:
    """Turn a map and buildings into a site, replacing any site at SITE."""
    from pilotage.ground.sites.sources import SiteSources, read_area

    sources = SiteSources(area=read_area(area) if area else None, **options)
    sources.check_outside(directory)
    _ = sources.building_records  # cached, and read before the imports below

    from pilotage.ground.sites.build import build_site
    from pilotage.onboard.inference.runtime import Runtime, count_cores

    runtime = Runtime(weights, threads=max(count_cores() - 1, 1))
    built = build_site(directory, sources, runtime, show_progress_bar, click.echo)
    click.echo("\n".join([built.summary, *built.credits]))


@site.command("presets")
def list_presets() -> None:
    """List the open sources that `build` knows by name."""
    from pilotage.ground.importers.downloads.presets import describe_presets

    for option, description in describe_presets().items():
        click.echo(f"{option:<24}{description}")


@site.command("add-photos")
@_site_argument
@click.argument("photos_directory", metavar="PHOTOS", type=PATH)
@weights_option
def add_photos(directory: Path, photos_directory: Path, weights: Path | None) -> None:
    """Add the photos in PHOTOS/ID or PHOTOS/NAME to a site."""
    from pilotage.ground.sites import build
    from pilotage.onboard.inference.runtime import Runtime, count_cores

    runtime = Runtime(weights, threads=max(count_cores() - 1, 1))
    click.echo(build.add_photos(directory, photos_directory, runtime, show_progress_bar))


@site.command("gather-photos")
@_site_argument
@click.option(
    "--source",
    "service_names",
    type=click.Choice(["commons", "panoramax", "mapillary"]),
    multiple=True,
    required=True,
    help="May repeat. Mapillary reads its token from MAPILLARY_TOKEN.",
)
@click.option("--out", type=PATH, required=True, help="A directory for the photos and credits.")
@click.option(
    "--count",
    type=click.IntRange(1, 10),
    default=3,
    show_default=True,
    help="Photos of each building from each source.",
)
@click.option("--add/--no-add", default=True, help="--no-add lets you review them first.")
@_contact_option
@weights_option
@click.pass_context
def gather_photos(
    context: click.Context,
    directory: Path,
    service_names: tuple[str, ...],
    out: Path,
    count: int,
    add: bool,
    contact: str | None,
    weights: Path | None,
) -> None:
    """Download openly licensed photos of a site's buildings, and add them to it."""
    from pilotage.ground.importers.downloads.photo_services import create_photo_service
    from pilotage.ground.sites.gather import PhotoGatherer
    from pilotage.onboard.formats.site import open_site

    token = os.environ.get("MAPILLARY_TOKEN")
    services = [create_photo_service(name, contact, token) for name in service_names]
    gatherer = PhotoGatherer(open_site(directory), out, count)
    counts = {
        service.name: gatherer.gather_photos(service, show_progress_bar) for service in services
    }
    click.echo(f"{out} holds " + ", ".join(f"{n} photos from {name}" for name, n in counts.items()))
    if add and any(counts.values()):
        context.invoke(add_photos, directory=directory, photos_directory=out, weights=weights)


@site.command()
@_site_argument
@click.option("--plan", type=PATH, required=True, help="A .plan or .waypoints file.")
@click.option("--camera", "camera_path", type=PATH, required=True, help="The calibration file.")
@click.option(
    "--pitch", type=click.FloatRange(-90, 90), required=True, help="Degrees; -90 looks down."
)
@click.option(
    "--yaw", type=click.FloatRange(-360, 360), default=0, help="Degrees right of the course."
)
@click.option("--out", type=PATH, default="check.png", show_default=True, help="PNG, PDF or SVG.")
@weights_option
def check(
    directory: Path,
    plan: Path,
    camera_path: Path,
    pitch: float,
    yaw: float,
    out: Path,
    weights: Path | None,
) -> None:
    """Predict the fix on each leg of a mission; exit 1 if one will have no position."""
    from pilotage.ground.sites.plan import read_plan

    check_figure_suffix(out)
    check_distinct_paths([out], [plan, camera_path])
    if not pitch <= 0:
        raise click.BadParameter(
            f"{pitch:g} looks up; did you mean {-pitch:g}?", param_hint="--pitch"
        )
    mission = read_plan(plan)

    from pilotage.ground.sites.check import check_mission
    from pilotage.ground.sites.coverage import MatchConfidenceMap
    from pilotage.ground.sites.fix_prediction import FixPredictor
    from pilotage.ground.sites.plot import draw_site
    from pilotage.onboard.formats.camera_file import read_camera
    from pilotage.onboard.formats.site import open_site
    from pilotage.onboard.geometry.pose import Attitude
    from pilotage.onboard.inference.runtime import Runtime

    opened_site, camera = open_site(directory), read_camera(camera_path)
    confidence_map = MatchConfidenceMap.from_site(opened_site, Runtime(weights), show_progress_bar)
    predictor = FixPredictor(confidence_map, camera, Attitude(0, pitch, yaw))
    mission_check = check_mission(opened_site, mission, predictor)
    click.echo(mission_check.format_report())
    with replace_atomically(out) as staged:
        draw_site(staged, opened_site, None, mission_check)
    click.echo(f"Saved {out}")
    if not mission_check.has_position_throughout:
        raise click.exceptions.Exit(1)


@site.command()
@_site_argument
@click.option("--plan", type=PATH, help="A mission to judge for a typical camera; see `check`.")
@click.option("--out", type=PATH, default="site.png", show_default=True, help="PNG, PDF or SVG.")
@weights_option
def show(directory: Path, plan: Path | None, out: Path, weights: Path | None) -> None:
    """Draw a site, with where matching will be weak."""
    from pilotage.ground.sites.plan import read_plan

    check_figure_suffix(out)
    mission = read_plan(plan) if plan else None

    import numpy as np

    from pilotage.ground.sites.check import check_mission
    from pilotage.ground.sites.coverage import MatchConfidenceMap
    from pilotage.ground.sites.fix_prediction import FixPredictor
    from pilotage.ground.sites.plot import draw_site
    from pilotage.onboard.formats.site import open_site
    from pilotage.onboard.geometry.camera import Camera
    from pilotage.onboard.geometry.pose import Attitude
    from pilotage.onboard.inference.runtime import Runtime

    opened_site, weak_areas, mission_check = open_site(directory), None, None
    click.echo("\n".join([opened_site.summary, *opened_site.credits]))
    confidence_map = MatchConfidenceMap.from_site(opened_site, Runtime(weights), show_progress_bar)
    if confidence_map:
        weak_areas = confidence_map.find_weak_areas(show_progress_bar)
        weak_share = np.nansum(weak_areas.values) / max(np.isfinite(weak_areas.values).sum(), 1)
        click.echo(f"Matching will be weak on {weak_share:.0%} of the map.")
    if mission:
        camera = Camera.from_hfov(1280, 720, _SHOW_HFOV_DEG)
        predictor = FixPredictor(confidence_map, camera, Attitude(0, _SHOW_PITCH_DEG, 0))
        mission_check = check_mission(opened_site, mission, predictor)
        click.echo(mission_check.format_report())
        click.echo(
            f"This holds only for a {_SHOW_HFOV_DEG:g} degree lens at a pitch of "
            f"{_SHOW_PITCH_DEG:g}: run `pilotage site check` with your camera."
        )
    with replace_atomically(out) as staged:
        draw_site(staged, opened_site, weak_areas, mission_check)
    click.echo(f"Saved {out}")
