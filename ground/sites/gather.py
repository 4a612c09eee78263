"""Downloads reference photos of a site's buildings into a directory that `add_photos` reads."""

import io
import json
import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from pilotage.ground.importers.area import Area
from pilotage.ground.importers.downloads.client import HttpStatusError, write_atomically
from pilotage.ground.importers.downloads.photo_services import (
    PANORAMA_HFOV_DEG,
    PhotoQuery,
    PhotoService,
    RemotePhoto,
    StreetCamera,
)
from pilotage.ground.importers.photos import (
    CREDIT_SUFFIX,
    DECODING_ERRORS,
    BuildingLookup,
    decode_photo,
)
from pilotage.onboard.arrays import Image
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import Site
from pilotage.onboard.formats.site_photos import PhotoView
from pilotage.onboard.geometry.pose import wrap_deg
from pilotage.onboard.utils.progress import Progress

log = logging.getLogger(__name__)

MAX_GATHERED_BUILDING_COUNT = 5000
_SEARCH_MARGIN_M = 60.0
_POINT_RADIUS_M = 8.0  # assumed of a building that has no outline
_MIN_DISTANCE_M = 3.0
_MIN_SEPARATION_DEG = 30.0  # between the directions of two street views of a building
_MAX_HALF_ANGLE_DEG = 50.0
_CROP_MARGIN_DEG = 5.0
_SOURCE_SIDE_PX, _CROP_SIDE_PX = 2048, 480


class _ViewSector(NamedTuple):
    """The directions that a building spans from a camera."""

    bearing_deg: float
    half_angle_deg: float


class PhotoGatherer:
    def __init__(self, site: Site, output_directory: Path, photo_count: int) -> None:
        """`photo_count` is the most photos of each building from each service."""
        if len(site.buildings) > MAX_GATHERED_BUILDING_COUNT:
            raise PilotageError(
                f"{site.directory} has {len(site.buildings):,} buildings; these services allow "
                f"no bulk download, so the limit is {MAX_GATHERED_BUILDING_COUNT:,}"
            )
        if output_directory.resolve().is_relative_to(site.directory.resolve()):
            raise PilotageError(f"--out {output_directory} is inside the site: name another")
        self._site, self._output_directory, self._photo_count = site, output_directory, photo_count
        self._lookup = BuildingLookup(site.buildings)
        hulls = [shapely.multipoints(building.outline).convex_hull for building in site.buildings]
        self._hulls = [hull if hull.area else hull.buffer(_POINT_RADIUS_M) for hull in hulls]
        self._hull_tree = shapely.STRtree(self._hulls)

    def gather_photos(self, service: PhotoService, progress: Progress) -> int:
        """Search for each building that an earlier run did not finish; return the photo count."""
        total_count = 0
        for index in progress(range(len(self._site.buildings)), f"Photos from {service.name}"):
            building_id = self._site.buildings[index].id
            directory = self._output_directory / re.sub(r"[^\w-]+", "_", building_id)[:60]
            marker = directory / f".{service.name}.done"
            if self._lookup.find_indices(directory.name) != [index]:
                log.warning("%r is skipped: no directory name identifies it alone", building_id)
            elif not marker.exists():
                self._gather_building(service, index, directory)
                write_atomically(marker, b"")
            total_count += len(list(directory.glob(f"*-{service.name}-*.jpg")))
        return total_count

    def _gather_building(self, service: PhotoService, index: int, directory: Path) -> None:
        hull, frame = self._hulls[index], self._site.frame
        centre = shapely.get_coordinates(hull.centroid)[0]
        radius_m = float(shapely.minimum_bounding_radius(hull)) + _SEARCH_MARGIN_M
        area = Area.from_bounds(frame, np.concatenate([centre - radius_m, centre + radius_m]))
        query = PhotoQuery(
            self._site.buildings[index].name, frame.to_lat_lon(centre), radius_m, area
        )
        try:
            selected = list(self._select_photos(list(service.search_photos(query)), index))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise PilotageError(f"{service.name} answered in an unknown form: {error!r}") from None
        for photo, sector in selected[: self._photo_count]:
            view = PhotoView.STREET if sector else PhotoView.GROUND
            path = directory / f"{view}-{service.name}-{re.sub(r'[^0-9a-z-]', '', photo.id)}.jpg"
            if not path.exists() and (image := _download_image(service, photo)) is not None:
                if photo.camera and sector:
                    image = crop_street_view(image, photo.camera, *sector)
                credit = json.dumps(asdict(photo.credit), indent=2)
                write_atomically(path.with_suffix(CREDIT_SUFFIX), credit.encode())
                write_atomically(path, cv2.imencode(".jpg", image)[1].tobytes())

    def _select_photos(
        self, photos: Sequence[RemotePhoto], index: int
    ) -> Iterator[tuple[RemotePhoto, _ViewSector | None]]:
        """Street views come largest first, each from a new direction."""
        yield from ((photo, None) for photo in photos if photo.camera is None)
        street_views = [
            (photo, sector)
            for photo in photos
            if photo.camera and (sector := self._find_sector(photo.camera, index))
        ]
        bearings_deg: list[float] = []
        for photo, sector in sorted(street_views, key=lambda view: -view[1].half_angle_deg):
            differences = wrap_deg(np.array(bearings_deg) - sector.bearing_deg)
            if (np.abs(differences) >= _MIN_SEPARATION_DEG).all():
                bearings_deg.append(sector.bearing_deg)
                yield photo, sector

    def _find_sector(self, camera: StreetCamera, index: int) -> _ViewSector | None:
        """None unless the building's centre is in the image, with no listed building before it."""
        hull, position = self._hulls[index], self._site.frame.to_local(camera.position)
        if not _MIN_DISTANCE_M <= hull.distance(shapely.Point(position)) <= _SEARCH_MARGIN_M:
            return None
        sight_line = shapely.shortest_line(shapely.Point(position), hull.centroid).difference(hull)
        if set(self._hull_tree.query(sight_line, "crosses")) - {index}:
            return None
        offsets = shapely.get_coordinates([hull.centroid, hull]) - position
        bearings_deg = np.degrees(np.arctan2(*offsets.T))
        relative_deg = wrap_deg(bearings_deg - bearings_deg[0])
        bearing_deg = float(bearings_deg[0] + (relative_deg.min() + relative_deg.max()) / 2)
        if abs(wrap_deg(bearing_deg - camera.heading_deg)) > camera.hfov_deg / 2:
            return None
        return _ViewSector(bearing_deg, float(np.ptp(relative_deg)) / 2)


def _download_image(service: PhotoService, photo: RemotePhoto) -> Image | None:
    try:
        return decode_photo(io.BytesIO(service.downloader.get(photo.url).content), _SOURCE_SIDE_PX)
    except HttpStatusError as error:
        if error.status not in (400, 403, 410):  # others apply to every photo
            raise
        log.warning("%s is skipped: %s", photo.credit.url, error)
    except DECODING_ERRORS:
        log.warning("%s is skipped: it is missing, or not a readable photo", photo.credit.url)
    return None


def crop_street_view(
    image: Image, camera: StreetCamera, bearing_deg: float, half_angle_deg: float
) -> Image:
    """The part of `image` around `bearing_deg`; a panorama is reprojected to a perspective view."""
    rows, columns = image.shape[:2]
    offset = math.radians(wrap_deg(bearing_deg - camera.heading_deg))
    half_angle = math.radians(min(half_angle_deg + _CROP_MARGIN_DEG, _MAX_HALF_ANGLE_DEG))
    if camera.hfov_deg < PANORAMA_HFOV_DEG:
        half_fov = math.radians(min(camera.hfov_deg, 160) / 2)
        edges = np.clip([offset - half_angle, offset + half_angle], -half_fov, half_fov)
        left, right = np.rint((1 + np.tan(edges) / math.tan(half_fov)) * columns / 2).astype(int)
        return image[:, left : max(right, left + 1)]
    # The horizon lies three quarters of the way down, so that the view holds more wall than road.
    steps = np.linspace(-1, 1, _CROP_SIDE_PX, dtype=np.float32) * np.float32(math.tan(half_angle))
    right_offsets, down_offsets = np.meshgrid(steps, steps - steps[-1] / 2)
    x = (0.5 + (offset + np.arctan(right_offsets)) / (2 * np.pi)) * columns - 0.5
    y = (0.5 + np.arctan2(down_offsets, np.hypot(right_offsets, 1)) / np.pi) * rows - 0.5
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
