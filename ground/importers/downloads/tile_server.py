"""Web Mercator tiles from a URL template."""

import logging
import re
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from morecantile import Tile

from pilotage.ground.importers.area import Area
from pilotage.ground.importers.downloads.client import (
    DownloadContext,
    Downloader,
    HttpStatusError,
    RequestPolicy,
    write_atomically,
)
from pilotage.ground.importers.tiles import (
    WEB_MERCATOR,
    decode_tile,
    drop_placeholders,
    flip_row,
    list_area_tiles,
)
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.utils.progress import Progress

log = logging.getLogger(__name__)

MAX_TILE_COUNT = 200_000
_AMBIGUOUS_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN)
_MAX_UNCHECKED_DENIALS = 12


class NoTileServedError(PilotageError):
    """The server refused every tile that was requested."""


class _TileClient:
    """Tells a missing tile from a refused client, which WMTS and S3 report alike."""

    def __init__(self, template: str, contact: str | None) -> None:
        if re.search("(Map|Image)Server/tile/", template) and "blankTile" not in template:
            template += ("&" if "?" in template else "?") + "blankTile=false"
        self._template = template
        self._downloader = Downloader(RequestPolicy(), contact)
        self._denials: list[HttpStatusError] = []
        self.known_tile: Tile | None = None  # one that the server has

    def download_tile(self, tile: Tile) -> bytes:
        """Empty if the server has no imagery there."""
        try:
            response = self._downloader.get(self._format_url(tile))
        except HttpStatusError as error:
            if error.status not in _AMBIGUOUS_STATUSES:
                raise
            self._denials.append(error)
            if len(self._denials) == _MAX_UNCHECKED_DENIALS:
                self.check_denials()
            return b""
        self._denials.clear()
        if not response.content or "no-tile" in response.headers.get("X-VE-Tile-Info", ""):
            return b""
        if decode_tile(response.content) is None:
            raise PilotageError(
                f"{urlsplit(self._template).hostname} sent something other than an image "
                f"for tile {tile.z}/{tile.x}/{tile.y}"
            )
        return response.content

    def check_denials(self) -> None:
        """Raise unless the server, having refused tiles, still serves `known_tile`."""
        if self._denials:
            if self.known_tile is None:
                raise NoTileServedError(self._denials[-1])
            self._downloader.get(self._format_url(self.known_tile))
            self._denials.clear()

    def _format_url(self, tile: Tile) -> str:
        fields = {**tile._asdict(), "zoom": tile.z, "-y": flip_row(tile).y, "s": "a"}
        url = self._template.replace("{quadkey}", WEB_MERCATOR.quadkey(tile))
        for name, value in fields.items():
            url = url.replace(f"{{{name}}}", str(value))
        return url


def download_tiles(
    template: str, area: Area, zoom: int, context: DownloadContext, progress: Progress
) -> dict[Tile, Path]:
    """Cached files of the tiles that have imagery, which may be none."""
    host = urlsplit(template).hostname
    patterns = (r"\{z(oom)?\}", r"\{x\}", r"\{-?y\}")
    if "{quadkey}" not in template and not all(re.search(p, template) for p in patterns):
        raise PilotageError(f"the tile URL at {host} must hold {{z}}, {{x}} and {{y}}")
    tiles = list_area_tiles(area, zoom)
    if len(tiles) > MAX_TILE_COUNT:
        raise PilotageError(
            f"--area holds {len(tiles):,} tiles at zoom {zoom}; the limit is {MAX_TILE_COUNT:,}"
        )
    centre = WEB_MERCATOR.tile(area.centre.lon, area.centre.lat, zoom)
    tiles.sort(key=lambda tile: max(abs(tile.x - centre.x), abs(tile.y - centre.y)))
    client, paths = _TileClient(template, context.contact), {}
    directory = context.get_cache_directory(template)
    for tile in progress(tiles, "Tiles"):
        path = directory / f"{tile.z}-{tile.x}-{tile.y}"
        if not path.exists():
            if not (content := client.download_tile(tile)):
                continue
            write_atomically(path, content)
        paths[tile], client.known_tile = path, tile
    client.check_denials()
    imagery = drop_placeholders(paths)
    for tile in paths.keys() - imagery.keys():
        paths[tile].unlink()  # the server may have imagery there later
    if 0 < len(imagery) < len(tiles):
        log.warning(
            "%s has no imagery for %d of %d tiles at zoom %d; a lower --zoom may cover them",
            *(host, len(tiles) - len(imagery), len(tiles), zoom),
        )
    return imagery
