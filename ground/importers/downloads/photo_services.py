"""Searches for openly licensed photos of a building: Wikimedia Commons, Panoramax, Mapillary."""

import html
import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from pilotage.ground.importers.area import Area
from pilotage.ground.importers.downloads.client import Downloader, RequestPolicy
from pilotage.ground.importers.photos import normalize_name
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site_photos import PhotoCredit
from pilotage.onboard.geometry.geodesy import LatLon

COMMONS_URL = "https://commons.wikimedia.org/w/api.php"
PANORAMAX_URL = "https://api.panoramax.xyz/api/search"
MAPILLARY_URL = "https://graph.mapillary.com/images"

PANORAMA_HFOV_DEG = 360.0
_DEFAULT_HFOV_DEG = 65.0
_RESULT_COUNT = "50"
_COMMONS_THUMBNAIL_PX = "960"  # one of the widths that Wikimedia serves
_COMMONS_MAX_LAG_S = 5
_COMMONS_ATTEMPT_COUNT = 4
_NOT_EXTERIOR = re.compile(r"\b(interiors?|inside|plaques?|details?|floor ?plans?|logos?|maps?)\b")


@dataclass(frozen=True)
class PhotoQuery:
    name: str
    centre: LatLon
    radius_m: float
    area: Area  # the bounding box of that circle


@dataclass(frozen=True)
class StreetCamera:
    position: LatLon
    heading_deg: float  # of the image's centre column
    hfov_deg: float


@dataclass(frozen=True)
class RemotePhoto:
    id: str
    url: str
    credit: PhotoCredit
    camera: StreetCamera | None = None  # None for a photo that was taken of the building


class PhotoService(Protocol):
    name: str
    downloader: Downloader

    def search_photos(self, query: PhotoQuery) -> Iterator[RemotePhoto]: ...


class WikimediaCommons:
    """Geotagged files whose title, description or categories hold the building's name."""

    name = "commons"

    def __init__(self, contact: str | None) -> None:
        if not contact:
            raise PilotageError("Wikimedia requires your e-mail address or URL: give --contact")
        self.downloader = Downloader(RequestPolicy(interval_s=1, retry_delays_s=(5, 30)), contact)

    def search_photos(self, query: PhotoQuery) -> Iterator[RemotePhoto]:
        name = re.escape(normalize_name(query.name))
        # Word boundaries only for Latin letters: Chinese and Japanese have no spaces.
        name_pattern = re.compile(f"(?<![a-z0-9]){name}(?![a-z0-9])")
        for page in self._query_pages(query) if name else ():
            info = page.get("imageinfo", [{}])[0]
            fields = {
                key: _strip_html(str(field["value"]))
                for key, field in (info.get("extmetadata") or {}).items()
            }
            texts = (
                page["title"],
                fields.get("ImageDescription", ""),
                fields.get("Categories", ""),
            )
            description = normalize_name(" ".join(texts))
            if (
                info.get("mime") == "image/jpeg"
                and (licence := fields.get("LicenseShortName"))
                and name_pattern.search(description)
                and not _NOT_EXTERIOR.search(name_pattern.sub("", normalize_name(page["title"])))
            ):
                credit = PhotoCredit(fields.get("Artist", ""), licence, info["descriptionurl"])
                yield RemotePhoto(str(page["pageid"]), info["thumburl"], credit)

    def _query_pages(self, query: PhotoQuery) -> Any:
        parameters = {
            "action": "query",
            "format": "json",
            "formatversion": "2",
            "maxlag": str(_COMMONS_MAX_LAG_S),
            "generator": "geosearch",
            "ggscoord": f"{query.centre.lat:.6f}|{query.centre.lon:.6f}",
            "ggsradius": str(round(query.radius_m)),
            "ggsnamespace": "6",
            "ggsprimary": "all",
            "ggslimit": _RESULT_COUNT,
            "prop": "imageinfo",
            "iiprop": "url|mime|extmetadata",
            "iiurlwidth": _COMMONS_THUMBNAIL_PX,
            "iiextmetadatafilter": "Artist|LicenseShortName|ImageDescription|Categories",
        }
        for _ in range(_COMMONS_ATTEMPT_COUNT):
            content = self.downloader.get_json(COMMONS_URL, parameters)
            if "error" not in content:
                return content.get("query", {}).get("pages", [])
            if content["error"]["code"] != "maxlag":
                break
            time.sleep(_COMMONS_MAX_LAG_S)
        raise PilotageError(
            f"Wikimedia Commons answered {content['error']['code']}; run again later to resume"
        )


class Panoramax:
    name = "panoramax"

    def __init__(self, contact: str | None) -> None:
        self.downloader = Downloader(RequestPolicy(interval_s=0.5), contact)

    def search_photos(self, query: PhotoQuery) -> Iterator[RemotePhoto]:
        parameters = {
            "place_position": f"{query.centre.lon:.6f},{query.centre.lat:.6f}",
            "place_distance": f"3-{round(query.radius_m)}",
            "place_fov_tolerance": "60",
            "limit": _RESULT_COUNT,
        }
        for item in self.downloader.get_json(PANORAMAX_URL, parameters)["features"]:
            properties = item["properties"]
            heading_deg, licence = properties.get("view:azimuth"), properties.get("license")
            if heading_deg is None or not licence or licence == "proprietary":
                continue
            lon, lat = item["geometry"]["coordinates"][:2]
            hfov_deg = (properties.get("pers:interior_orientation") or {}).get("field_of_view")
            camera = StreetCamera(LatLon(lat, lon), heading_deg, hfov_deg or _DEFAULT_HFOV_DEG)
            author = ", ".join(provider["name"] for provider in item.get("providers", ()))
            url = item["assets"]["sd"]["href"]
            yield RemotePhoto(item["id"], url, PhotoCredit(author, licence, url), camera)


class Mapillary:
    name = "mapillary"

    def __init__(self, contact: str | None, token: str | None) -> None:
        if not (token and token.isascii() and token.isprintable()):
            raise PilotageError("Mapillary requires a client token: set MAPILLARY_TOKEN")
        self._headers = {"Authorization": f"OAuth {token}"}  # never sent to its image hosts
        self.downloader = Downloader(RequestPolicy(interval_s=0.1), contact)

    def search_photos(self, query: PhotoQuery) -> Iterator[RemotePhoto]:
        for area in query.area.split_at_antimeridian():
            parameters = {
                "bbox": f"{area.west:.6f},{area.south:.6f},{area.east:.6f},{area.north:.6f}",
                "fields": "id,creator,thumb_2048_url,computed_geometry,computed_compass_angle,"
                "camera_type,camera_parameters",
                "limit": "200",
            }
            for image in self.downloader.get_json(MAPILLARY_URL, parameters, self._headers)["data"]:
                if (camera := self._parse_camera(image)) and "thumb_2048_url" in image:
                    author = f"{image.get('creator', {}).get('username', '')}, Mapillary"
                    page_url = f"https://www.mapillary.com/app/?pKey={image['id']}"
                    credit = PhotoCredit(author, "CC BY-SA 4.0", page_url)
                    yield RemotePhoto(str(image["id"]), image["thumb_2048_url"], credit, camera)

    @staticmethod
    def _parse_camera(image: Any) -> StreetCamera | None:
        """None for a fisheye, and for an image whose pose was not reconstructed."""
        if "computed_geometry" not in image or "computed_compass_angle" not in image:
            return None
        if image.get("camera_type") in ("spherical", "equirectangular"):
            hfov_deg = PANORAMA_HFOV_DEG
        elif image.get("camera_type") == "perspective" and image.get("camera_parameters"):
            # The focal length is a fraction of the longer side.
            hfov_deg = math.degrees(2 * math.atan2(0.5, image["camera_parameters"][0]))
        else:
            return None
        lon, lat = image["computed_geometry"]["coordinates"][:2]
        return StreetCamera(LatLon(lat, lon), image["computed_compass_angle"], hfov_deg)


def create_photo_service(name: str, contact: str | None, token: str | None) -> PhotoService:
    if name == Mapillary.name:
        return Mapillary(contact, token)
    return WikimediaCommons(contact) if name == WikimediaCommons.name else Panoramax(contact)


def _strip_html(text: str) -> str:
    return " ".join(html.unescape(re.sub("<[^<>]*>", " ", text)).split())
