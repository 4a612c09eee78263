"""A result drawn on its frame."""

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geolocation.camera_state import Mark
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.result import Result, Tag
from pilotage.onboard.sinks.video.inset import Inset
from pilotage.onboard.sinks.video.text_rendering import (
    AMBER,
    CYAN,
    DARK,
    GREEN,
    RED,
    WHITE,
    Colour,
    render_label,
)

_GPS_COLOURS = {"good": GREEN, "absent": AMBER, "suspect": RED}
_MARK_COLOUR = (255, 130, 255)
_MAX_NAME_LENGTH = 36


def compute_video_size(camera: Camera, max_height: int) -> tuple[int, int]:
    """Even, as H.264 needs."""
    scale = min(max_height / camera.height, 1)
    return round(camera.width * scale) // 2 * 2, round(camera.height * scale) // 2 * 2


def _paste_patch(image: Image, patch: Image, x: int, y: int) -> None:
    area = image[y : y + len(patch), x : x + patch.shape[1]]
    area[:] = patch[: area.shape[0], : area.shape[1]]


class Overlay:
    def __init__(self, camera: Camera, max_height: int, site: Site | None = None) -> None:
        self.size = compute_video_size(camera, max_height)
        self._scale = self.size[0] / camera.width
        self._text_px = max(self.size[1] // 36, 13)
        side = min(self.size) // 4
        self._inset = Inset(site.map, site.frame, side) if site and site.map else None
        self._label_anchors: dict[str, int] = {}  # by tag id, so that a label does not jump

    def annotate_frame(self, frame: Image | None, result: Result | str) -> Image:
        """`result` may be the reason why there is none. Without `frame` the image is blank."""
        width, height = self.size
        image = (
            np.full((height, width, 3), DARK, np.uint8)
            if frame is None
            else downscale_image(frame, width, height).copy()
        )
        if isinstance(result, Result):
            inset = self._inset.render_map(result) if self._inset else np.empty((0, 0, 3), np.uint8)
            left = width - len(inset)
            for unnamed in result.unnamed:
                x1, y1, x2, y2 = (round(edge * self._scale) for edge in unnamed.box)
                cv2.rectangle(image, (x1, y1), (x2, y2), WHITE, max(height // 720, 1))
            self._draw_tags(image, result.tags, np.array([[left, 0, width, len(inset)]]))
            self._draw_marks(image, result.marks)
            _paste_patch(image, inset, left, 0)
        x = 0
        for text, colour in _list_status_labels(result):
            patch = render_label(text, self._text_px, colour, DARK)
            _paste_patch(image, patch, x, height - len(patch))
            x += patch.shape[1]
        return image

    def _draw_marks(self, image: Image, marks: list[Mark]) -> None:
        size_px = self._text_px
        for mark in marks:
            if mark.pixel is None:
                continue
            x, y = (round(coordinate * self._scale) for coordinate in mark.pixel)
            for colour, thickness in ((DARK, size_px // 4), (_MARK_COLOUR, size_px // 8)):
                cv2.circle(image, (x, y), size_px * 2 // 3, colour, thickness, cv2.LINE_AA)
                cv2.circle(image, (x, y), 1, colour, thickness, cv2.LINE_AA)
            text = f"{mark.name}: {mark.lat:.5f}, {mark.lon:.5f} within {mark.radius_m:.0f} m"
            patch = render_label(
                text if mark is marks[-1] else mark.name, size_px, DARK, _MARK_COLOUR
            )
            left = max(min(x - patch.shape[1] // 2, self.size[0] - patch.shape[1]), 0)
            top = y - size_px - len(patch)
            _paste_patch(image, patch, left, top if top >= 0 else max(y + size_px, 0))

    def _draw_tags(self, image: Image, tags: list[Tag], occupied: Array) -> None:
        width, height = self.size
        outlines = (
            np.rint(np.reshape([tag.box for tag in tags], (-1, 4)) * self._scale)
            .astype(int)
            .tolist()
        )
        for x1, y1, x2, y2 in outlines:
            cv2.rectangle(image, (x1, y1), (x2, y2), CYAN, max(height // 400, 1))
        anchors = {}
        # Labels of the previous frame are placed first, so that a new one never displaces them.
        for tag, (x1, y1, x2, y2) in sorted(
            zip(tags, outlines, strict=True), key=lambda pair: pair[0].id not in self._label_anchors
        ):
            name = (
                tag.name
                if len(tag.name) <= _MAX_NAME_LENGTH
                else tag.name[: _MAX_NAME_LENGTH - 3] + "..."
            )
            patch = render_label(name, self._text_px, DARK, CYAN)
            rows, columns = patch.shape[:2]
            positions = np.array(
                [(x, y) for x in (x1, x2 - columns) for y in (y1 - rows, y1, y2 - rows, y2)]
            )
            positions = np.maximum(np.minimum(positions, [width - columns, height - 2 * rows]), 0)
            candidates = np.hstack([positions, positions + np.array([columns, rows])])
            free_indices = np.flatnonzero(
                ~boxes.compute_overlaps(candidates, occupied).any(axis=1)
            ).tolist()
            if free_indices:
                anchor = anchors[tag.id] = (
                    self._label_anchors[tag.id]
                    if self._label_anchors.get(tag.id) in free_indices
                    else free_indices[0]
                )
                _paste_patch(image, patch, *positions[anchor])
                occupied = np.vstack([occupied, candidates[anchor]])
        self._label_anchors = anchors


def _list_status_labels(result: Result | str) -> list[tuple[str, Colour]]:
    if isinstance(result, str):
        return [(f"Pilotage: {result}", AMBER)]
    gps = (f"GPS {result.gps}", _GPS_COLOURS[result.gps])
    if (fix := result.fix) is None:
        return [gps, (f"no fix: {result.reason}", AMBER)]
    source = (f"{fix.source} fix", GREEN if fix.source == "map" else AMBER)
    return [gps, source, (f"{fix.lat:.6f}, {fix.lon:.6f} within {fix.radius_m:.0f} m", WHITE)]
