"""The values of `--map` as raster files."""

from pathlib import Path
from urllib.parse import urlsplit

from morecantile import Tile

from pilotage.ground.importers.area import Area
from pilotage.ground.importers.downloads.presets import (
    MAP_PRESET_NAMES,
    TileService,
    search_open_aerial_map,
    select_tile_presets,
)
from pilotage.ground.importers.downloads.tile_server import NoTileServedError, download_tiles
from pilotage.ground.importers.rasters import list_rasters
from pilotage.ground.importers.tiles import list_area_tiles, list_tiles, pack_tiles, select_zoom
from pilotage.ground.sites.sources import SiteSources
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.utils.progress import Progress


class MapCollector:
    """Gathers `paths` and their `credits`; tiles are packed into `scratch_directory`."""

    def __init__(self, sources: SiteSources, scratch_directory: Path, progress: Progress) -> None:
        self._sources, self._scratch_directory = sources, scratch_directory
        self._progress = progress
        self.paths: list[Path] = []
        self.credits: list[str] = []

    def add_source(self, source: str | Path) -> None:
        path = Path(source)
        if "://" in str(source):
            area, service = self._sources.require_area("a tile URL"), TileService(str(source))
            if not self._add_services([service], area):
                raise PilotageError(
                    f"{urlsplit(service.url).hostname} has no imagery of --area at zoom "
                    f"{self._select_zoom(area, service)}: check the URL, or lower --zoom"
                )
        elif source in MAP_PRESET_NAMES and not path.exists():
            self._add_preset(str(source))
        elif not path.is_dir():
            self.paths.append(path)
        elif files := list_rasters(path) or pack_tiles(list_tiles(path), self._scratch_directory):
            self.paths += files
        else:
            raise PilotageError(f"{path} holds neither GeoTIFFs nor tiles as ZOOM/X/Y.png")

    def _add_preset(self, name: str) -> None:
        area = self._sources.require_area(f"--map {name}")
        try:
            if self._add_services(select_tile_presets(name, area), area):
                return
            cause = ""
        except NoTileServedError as error:
            cause = f" ({error})"
        if name not in ("auto", "openaerialmap") or not self._add_services(
            search_open_aerial_map(area, self._sources.download_context), area
        ):
            raise PilotageError(
                f"--map {name} has no imagery of --area{cause}: give a GeoTIFF or a tile URL"
            )

    def _select_zoom(self, area: Area, service: TileService) -> int:
        return self._sources.zoom or min(select_zoom(area.centre.lat), service.max_zoom)

    def _add_services(self, services: list[TileService], area: Area) -> bool:
        """Each service fills the holes that those before it leave; return whether any had tiles."""
        first_index, context = len(self.paths), self._sources.download_context
        covered_tiles: set[Tile] = set()
        denials: list[NoTileServedError] = []
        for service in services:
            zoom = self._select_zoom(area, service)
            overlap = area.intersect(service.coverage) if service.coverage else area
            try:
                tiles = overlap and download_tiles(
                    service.url, overlap, zoom, context, self._progress
                )
            except NoTileServedError as error:  # as a national service may answer abroad
                denials.append(error)
                continue
            if tiles:
                self.paths[first_index:first_index] = pack_tiles(tiles, self._scratch_directory)
                self.credits += filter(None, [service.credit])
                covered_tiles.update(tiles)
                if covered_tiles.issuperset(list_area_tiles(area, zoom)):
                    break
        if denials and not covered_tiles:
            raise denials[-1]
        return bool(covered_tiles)
