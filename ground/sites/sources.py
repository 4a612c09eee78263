"""What a site is built from, and its buildings."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pilotage.ground.importers.area import Area
from pilotage.ground.importers.buildings import BuildingRecord, read_buildings
from pilotage.ground.importers.downloads import presets
from pilotage.ground.importers.downloads.client import DownloadContext
from pilotage.ground.importers.downloads.outlines import (
    download_overpass_buildings,
    download_overture_buildings,
)
from pilotage.ground.sites.plan import PLAN_SUFFIXES, read_plan
from pilotage.onboard.errors import PilotageError

PLAN_MARGIN_M = 500.0  # the camera sees well beyond the route


@dataclass(frozen=True)
class SiteSources:
    """The options of `pilotage site build`; a string may name a preset or a URL."""

    maps: tuple[str | Path, ...] = ()
    buildings: str | Path | None = None
    elevations: tuple[str | Path, ...] = ()
    photos: Path | None = None
    area: Area | None = None
    zoom: int | None = None
    language: str | None = None
    elevation_datum: str | None = None
    elevation_unit: str | None = None
    crs: str | None = None
    bands: tuple[int, ...] | None = None
    credits: tuple[str, ...] = ()
    contact: str | None = None
    cache: Path = Path("~/.cache/pilotage")

    @property
    def download_context(self) -> DownloadContext:
        return DownloadContext(self.cache, self.contact)

    def check_outside(self, site_directory: Path) -> None:
        for source in (*self.maps, self.buildings, *self.elevations, self.photos):
            path = Path(source or "").resolve()
            is_file = source and "://" not in str(source) and path.exists()
            if is_file and path.is_relative_to(site_directory.resolve()):
                raise PilotageError(
                    f"{source} is inside {site_directory}, which a build replaces: "
                    "give the site a directory of its own"
                )

    def require_area(self, purpose: str) -> Area:
        if self.area is None:
            raise PilotageError(f"{purpose} needs --area")
        return self.area

    @cached_property
    def building_records(self) -> list[BuildingRecord]:
        if self.buildings is None:
            return []
        source = presets.OVERPASS_URL if self.buildings == "overpass" else str(self.buildings)
        if "://" not in source and self.buildings != "overture":
            return read_buildings(Path(source), self.language, self.area)
        area = self.require_area("a download of buildings")
        if self.buildings == "overture":
            path = download_overture_buildings(area, self.download_context)
        else:
            path = download_overpass_buildings(source, area, self.download_context)
        return read_buildings(path, self.language)

    @property
    def building_credits(self) -> list[str]:
        source = str(self.buildings)
        if source == "overture":
            return [presets.OVERTURE_CREDIT]
        is_osm = source == "overpass" or "://" in source or source.endswith((".osm", ".pbf"))
        return [presets.OSM_CREDIT] if is_osm else []


def read_area(text: str) -> Area:
    """The value of `--area`: four edges, or a mission file and its surroundings."""
    if text.lower().endswith(PLAN_SUFFIXES):
        return Area.from_points(read_plan(Path(text)).lat_lon, PLAN_MARGIN_M, text)
    return Area.parse(text)
