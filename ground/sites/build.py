"""Builds a site directory from its sources."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pilotage.ground.importers.area import MAX_SIDE_KM, Area, unwrap_longitude
from pilotage.ground.importers.downloads.presets import COPERNICUS_CREDIT, download_copernicus_tiles
from pilotage.ground.importers.elevation import import_elevation
from pilotage.ground.importers.maps import import_map
from pilotage.ground.importers.photos import PhotoReport, import_photos
from pilotage.ground.importers.rasters import list_rasters, open_raster
from pilotage.ground.sites.map_sources import MapCollector
from pilotage.ground.sites.sources import SiteSources as SiteSources
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import (
    Building,
    Site,
    SiteDraft,
    check_replaceable,
    create_site,
    open_site,
)
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.identification.references import load_references
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.localization.matching.map_descriptors import MapDescriptorPyramid
from pilotage.onboard.localization.matching.tile_retrieval import TileRetriever
from pilotage.onboard.utils.progress import Progress, report_no_progress

log = logging.getLogger(__name__)

_VISIBLE_RANGE_M = 1000.0  # buildings this far beyond the map can still be seen from it
_ELEVATION_MARGIN_M = 200.0  # around the buildings of a site without a map


def build_site(
    directory: Path,
    sources: SiteSources,
    runtime: Runtime,
    progress: Progress = report_no_progress,
    report_photos: Callable[[PhotoReport], None] = log.info,
) -> Site:
    """Replace any site at `directory`, only if the whole build succeeds."""
    check_replaceable(directory)
    sources.check_outside(directory)
    if not (sources.building_records or sources.maps):
        raise PilotageError("a site needs --map, --buildings or both")
    with tempfile.TemporaryDirectory(prefix="pilotage-") as scratch_directory:
        maps = MapCollector(sources, Path(scratch_directory), progress)
        for source in sources.maps:
            maps.add_source(source)
        frame = LocalFrame(_select_origin(maps.paths, sources))
        with create_site(directory, frame) as draft:
            site = _write_layers(draft, frame, maps, sources, progress)
            if sources.photos:
                report_photos(import_photos(sources.photos, site, progress))
            if site.map:
                MapDescriptorPyramid(site, site.map, runtime, progress)
                TileRetriever(site, site.map, runtime, progress)
            if site.buildings:
                load_references(site, runtime, progress)
    return open_site(directory)


def add_photos(
    directory: Path, photos_directory: Path, runtime: Runtime, progress: Progress
) -> PhotoReport:
    """Add photos to the site at `directory`, and update its building features."""
    if photos_directory.resolve().is_relative_to(directory.resolve()):
        raise PilotageError(f"{photos_directory} is inside the site {directory}: move it out")
    report = import_photos(photos_directory, open_site(directory), progress)
    load_references(open_site(directory), runtime, progress)
    return report


def _select_origin(map_paths: list[Path], sources: SiteSources) -> LatLon:
    if not map_paths:
        lat, lon = np.array([record.lat_lon[0] for record in sources.building_records]).T
        median_lon = np.median(unwrap_longitude(lon, lon[0]))
        return LatLon(float(np.median(lat)), float(unwrap_longitude(median_lon, 0)))
    if sources.area:
        return sources.area.centre
    with open_raster(map_paths[0], sources.crs) as source:
        return source.get_centre()


def _write_layers(
    draft: SiteDraft,
    frame: LocalFrame,
    maps: MapCollector,
    sources: SiteSources,
    progress: Progress,
) -> Site:
    buildings = _project_buildings(frame, sources)
    draft.add_buildings(buildings)
    points = np.reshape([building.outline[0] for building in buildings], (-1, 2))
    if maps.paths:
        bounds = import_map(
            maps.paths, frame, draft, progress, sources.area, sources.crs, sources.bands
        ).bounds
        _check_near_map(points, bounds, sources)
    else:
        low, high = points.min(axis=0), points.max(axis=0)
        bounds = np.concatenate([low - _ELEVATION_MARGIN_M, high + _ELEVATION_MARGIN_M])
    credits = [*sources.credits, *maps.credits, *sources.building_credits]
    paths: list[Path] = []
    for source in sources.elevations:
        if source == "copernicus" and not Path(source).exists():
            area = Area.from_bounds(frame, bounds)
            paths += download_copernicus_tiles(area, sources.download_context)
            credits.append(COPERNICUS_CREDIT)
        else:
            paths += (Path(source).is_dir() and list_rasters(Path(source))) or [Path(source)]
    if paths:
        import_elevation(paths, frame, bounds, draft, progress, sources.crs, sources.elevation_unit)
    is_sea_level = paths and all(
        ".hgt" in path.name.lower() or path.name.startswith("Copernicus_DSM") for path in paths
    )
    datum = sources.elevation_datum or ("sea-level" if is_sea_level else None)
    return draft.write_manifest(datum, list(dict.fromkeys(credits)))


def _project_buildings(frame: LocalFrame, sources: SiteSources) -> list[Building]:
    def is_near(outline: Array) -> bool:
        return bool(np.abs(outline).max() < MAX_SIDE_KM * 1000)

    buildings = []
    for record in sources.building_records:
        if not is_near(outline := frame.to_local(record.lat_lon)):
            is_swapped = is_near(frame.to_local(record.lat_lon[:, ::-1]))
            cause = "latitude and longitude are swapped" if is_swapped else "--area crops the file"
            raise PilotageError(
                f"{sources.buildings}: {record.id!r} is over {MAX_SIDE_KM} km from the site; "
                f"{cause}"
            )
        buildings.append(Building(record.id, record.name, outline, record.height_m))
    return buildings


def _check_near_map(points: Array, bounds: Array, sources: SiteSources) -> None:
    low, high = bounds[:2] - _VISIBLE_RANGE_M, bounds[2:] + _VISIBLE_RANGE_M
    is_far = ((points < low) | (points > high)).any(axis=1)
    if is_far.any() and is_far.all():
        raise PilotageError(f"no building of {sources.buildings} lies on the map")
    if is_far.any():
        log.warning(
            "%d buildings lie far off the map; they can be named only with GPS", is_far.sum()
        )
