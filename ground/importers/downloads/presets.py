"""Named sources of openly licensed imagery, elevation and outlines, with their credits."""

import math
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from pilotage.ground.importers.area import Area
from pilotage.ground.importers.downloads.client import (
    DownloadContext,
    Downloader,
    RequestPolicy,
    write_atomically,
)
from pilotage.onboard.errors import PilotageError

OVERPASS_URL = "https://overpass-api.de/api/interpreter"
OPEN_AERIAL_MAP_URL = "https://api.openaerialmap.org/meta"
COPERNICUS_URL = "https://copernicus-dem-30m.s3.amazonaws.com"

OSM_CREDIT = "Buildings: © OpenStreetMap contributors, ODbL"
OVERTURE_CREDIT = "Buildings: © OpenStreetMap contributors, Overture Maps Foundation, ODbL"
COPERNICUS_CREDIT = (
    "Elevation: produced using Copernicus WorldDEM-30 © DLR e.V. 2010-2014 and © Airbus Defence "
    "and Space GmbH 2014-2018, provided under COPERNICUS by the European Union and ESA"
)
_MAX_AERIAL_IMAGE_COUNT = 5
_MAX_AERIAL_GSD_M = 1.5


@dataclass(frozen=True)
class TileService:
    url: str
    credit: str | None = None
    coverage: Area | None = None  # a bounding box; the imagery may end inside it
    max_zoom: int = 19

    def covers(self, area: Area) -> bool:
        return self.coverage is None or self.coverage.contains_any(np.array([area.centre]))


# In the order that `--map auto` tries them: a smaller country before one whose box contains it.
TILE_PRESETS = {
    "netherlands": TileService(
        "https://service.pdok.nl/hwh/luchtfotorgb/wmts/v1_0/Actueel_ortho25/EPSG:3857/{z}/{x}/{y}.jpeg",
        "Imagery: Beeldmateriaal Nederland, through PDOK, CC BY 4.0",
        Area(50.7, 3.3, 53.6, 7.3),
    ),
    "switzerland": TileService(
        "https://wmts.geo.admin.ch/1.0.0/ch.swisstopo.swissimage/default/current/3857/{z}/{x}/{y}.jpeg",
        "Imagery: © swisstopo, open government data",
        Area(45.8, 5.9, 47.9, 10.5),
    ),
    "spain": TileService(
        "https://tms-pnoa-ma.idee.es/1.0.0/pnoa-ma/{z}/{x}/{-y}.jpeg",
        "Imagery: PNOA, © Instituto Geográfico Nacional de España, CC BY 4.0",
        Area(27.6, -18.2, 43.8, 4.4),
    ),
    "france": TileService(
        "https://data.geopf.fr/tms/1.0.0/ORTHOIMAGERY.ORTHOPHOTOS/{z}/{x}/{y}.jpeg",
        "Imagery: © IGN France, Licence Ouverte",
        Area(41.3, -5.2, 51.1, 9.6),
    ),
    "japan": TileService(
        "https://cyberjapandata.gsi.go.jp/xyz/seamlessphoto/{z}/{x}/{y}.jpg",
        "Imagery: Geospatial Information Authority of Japan, GSI Tiles",
        Area(24.0, 122.9, 45.6, 146.0),
        max_zoom=18,
    ),
    "naip": TileService(
        "https://gis.apfo.usda.gov/arcgis/rest/services/NAIP/USDA_CONUS_PRIME/ImageServer/tile/{z}/{y}/{x}",
        "Imagery: USDA Farm Service Agency, NAIP, public domain",
        Area(24.4, -125.0, 49.4, -66.9),
        max_zoom=17,
    ),
}
MAP_PRESET_NAMES = ("auto", *TILE_PRESETS, "openaerialmap")


def describe_presets() -> dict[str, str]:
    return {
        "--map auto": "The national services below that cover --area, or else OpenAerialMap",
        **{f"--map {name}": service.credit or "" for name, service in TILE_PRESETS.items()},
        "--map openaerialmap": "Imagery: contributed, patchy; each image's credit is stored",
        "--elevation copernicus": COPERNICUS_CREDIT,
        "--buildings overpass": OSM_CREDIT,
        "--buildings overture": OVERTURE_CREDIT,
    }


def select_tile_presets(preset: str, area: Area) -> list[TileService]:
    return [
        service
        for name, service in TILE_PRESETS.items()
        if preset == name or (preset == "auto" and service.covers(area))
    ]


def search_open_aerial_map(area: Area, context: DownloadContext) -> list[TileService]:
    """The newest images over `area`, newest first, less those for non-commercial use only."""
    downloader, services = Downloader(RequestPolicy(), context.contact), []
    for part in area.split_at_antimeridian():
        query = {
            "bbox": f"{part.west},{part.south},{part.east},{part.north}",
            "order_by": "acquisition_end",
            "sort": "desc",
            "limit": "50",
        }
        catalogue = downloader.get_json(OPEN_AERIAL_MAP_URL, query)
        try:
            for image in catalogue["results"]:
                west, south, east, north = map(float, image["bbox"])
                url = image["properties"].get("tms")
                licence = image["properties"].get("license") or "CC BY 4.0"
                is_fine = (image.get("gsd") or 0) <= _MAX_AERIAL_GSD_M
                if url and is_fine and not re.search(r"\bNC\b", licence.upper()):
                    credit = f"Imagery: {image.get('provider')}, through OpenAerialMap, {licence}"
                    services.append(TileService(url, credit, Area(south, west, north, east)))
        except (AttributeError, KeyError, TypeError, ValueError):
            host = urlsplit(OPEN_AERIAL_MAP_URL).hostname
            raise PilotageError(f"{host} sent a catalogue in an unknown form") from None
    return services[:_MAX_AERIAL_IMAGE_COUNT]


def download_copernicus_tiles(area: Area, context: DownloadContext) -> list[Path]:
    """The one-degree GLO-30 tiles under `area`. There are none for open sea."""
    downloader = Downloader(RequestPolicy(timeout_s=60, max_mb=200), context.contact)
    latitudes = range(math.floor(area.south), math.ceil(area.north))
    longitudes = range(math.floor(area.west), math.ceil(area.west + area.width_deg))
    paths = []
    for lat, lon in product(latitudes, ((lon + 180) % 360 - 180 for lon in longitudes)):
        cell = f"{'NS'[lat < 0]}{abs(lat):02d}_00_{'EW'[lon < 0]}{abs(lon):03d}_00"
        name = f"Copernicus_DSM_COG_10_{cell}_DEM"
        path = context.get_cache_directory(COPERNICUS_URL) / f"{name}.tif"
        if not path.exists():
            if not (content := downloader.get(f"{COPERNICUS_URL}/{name}/{name}.tif").content):
                continue
            if not content.startswith((b"II", b"MM")):
                raise PilotageError(f"{name}.tif was downloaded, but is not a TIFF file")
            write_atomically(path, content)
        paths.append(path)
    if not paths:
        raise PilotageError("Copernicus has no elevation for this site: leave out --elevation")
    return paths
