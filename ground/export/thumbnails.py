"""Small images of the named buildings and marked points."""

import base64
from operator import attrgetter

import cv2
import numpy as np

from pilotage.ground.export.summary import FlightSummary
from pilotage.ground.history.entries import BuildingObservation
from pilotage.ground.history.results_file import find_row
from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import Flight
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.geodesy import LatLon

MAX_THUMBNAIL_COUNT = 600
_MAX_FRAME_COUNT = 150  # each one is decoded; the buildings beyond them are cut from the map
_SIZE_PX = 240, 160
_MARGIN = 1.35
_MIN_CROP_PX, _MAX_MAP_CELLS = 64, 300
_POINT_RADIUS_M = 10.0
_MAX_FRAME_DISTANCE_S = 0.11
_BOX_COLOUR = (255, 209, 76)


def encode_data_url(image: Image) -> str:
    jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()


def _crop_box(image: Image, box: Array) -> Image:
    """The part of `image` around `box`, with the box drawn."""
    size, image_size = np.array(_SIZE_PX), np.array(image.shape[1::-1])
    fit = (size / np.maximum((box[2:] - box[:2]) * _MARGIN, _MIN_CROP_PX)).min()
    scale = max(fit, (size / image_size).max())
    extent = np.minimum((size / scale).round(), image_size)
    origin = np.clip((box[:2] + box[2:] - extent) / 2, 0, image_size - extent).round()
    (left, top), (right, bottom) = origin.astype(int), (origin + extent).astype(int)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    thumbnail = cv2.resize(image[top:bottom, left:right], _SIZE_PX, interpolation=interpolation)
    corners = np.clip((box.reshape(2, 2) - origin) * scale, -1, size).round().astype(int).tolist()
    return cv2.rectangle(thumbnail, corners[0], corners[1], _BOX_COLOUR, 1)


def _crop_frame(flight: Flight | None, building: BuildingObservation) -> Image | None:
    row = find_row(flight, building.time_s, _MAX_FRAME_DISTANCE_S)
    if flight is None or row is None or building.box is None:
        return None
    try:
        frame = flight.read_observation(row).frame
    except (PilotageError, OSError):  # the map is used instead
        return None
    return None if frame is None else _crop_box(frame, np.array(building.box) * frame.shape[1])


def crop_map(site: Site, position: LatLon, half_size_m: float) -> Image | None:
    """The map around `position`, with a square of `half_size_m` drawn."""
    centre = site.frame.to_local(position)
    if site.map is None or not np.isfinite(centre).all() or not site.map.covers(centre):
        return None
    half_cells = min(half_size_m / site.map.grid.step_m, _MAX_MAP_CELLS)
    margin = round(3 * max(half_cells, _MIN_CROP_PX))
    column, row = (round(cell) - margin for cell in site.map.grid.to_cells(centre))
    window = site.map.read_window(column, row, 2 * margin, 2 * margin)
    return _crop_box(window, margin + half_cells * np.array([-1, -1, 1, 1]))


def make_building_thumbnails(summary: FlightSummary) -> dict[str, str]:
    """Data URLs by building id, for the buildings with the highest scores."""
    ranked = sorted(summary.buildings.values(), key=attrgetter("score"), reverse=True)
    images = {
        building.id: _crop_frame(summary.log.flight, building)
        for building in sorted(ranked[:_MAX_FRAME_COUNT], key=attrgetter("time_s"))
    }
    outlines = {building.id: building.outline for building in summary.site.buildings}
    for building in ranked[:MAX_THUMBNAIL_COUNT]:
        if images.get(building.id) is None:
            size_m = np.ptp(outlines[building.id], axis=0).max() if building.id in outlines else 0
            position = LatLon(building.lat, building.lon)
            images[building.id] = crop_map(summary.site, position, size_m / 2 or _POINT_RADIUS_M)
    return {key: encode_data_url(image) for key, image in images.items() if image is not None}
