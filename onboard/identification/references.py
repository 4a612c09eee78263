"""CVDT embeddings of each building's aerial view and photos, cached in the site."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.camera.pyramid import downscale_image
from pilotage.onboard.formats.site import ArrayStore, Site
from pilotage.onboard.formats.site_photos import Photo, PhotoView
from pilotage.onboard.geometry import boxes
from pilotage.onboard.geometry.pose import make_yaw_rotation
from pilotage.onboard.geometry.raster import Raster
from pilotage.onboard.identification.appearance import HEADING_STEP_DEG, References, normalize_rows
from pilotage.onboard.identification.extent import estimate_radius_on_map, make_disc_outline
from pilotage.onboard.inference.runtime import Runtime, make_test_input, to_network_input
from pilotage.onboard.utils.parallel import run_in_parallel
from pilotage.onboard.utils.progress import Progress, report_no_progress

log = logging.getLogger(__name__)

REFERENCE_PX = 96
REFERENCE_BOX = (0.12, 0.12, 0.88, 0.88)  # the building, in fractions of a reference image
# The aerial view is embedded facing north and east. The opposite headings name no more buildings.
HEADING_COUNT = 2
_MARGIN = 1.3
_DRONE_PHOTO_SIDES_PX = (REFERENCE_PX, 160)  # buildings appear at either scale in a frame
_BATCH_SIZE = 8


def crop_aerial_view(imagery: Raster, outline: Array, heading_deg: float) -> Image:
    """Cut the building from the map, rotated so that `heading_deg` is up."""
    rotation = make_yaw_rotation(heading_deg)
    upright = outline @ rotation
    low, high = upright.min(axis=0), upright.max(axis=0)
    size_m = np.maximum(high - low, 8)
    centre = imagery.grid.to_cells(rotation @ (low + high) / 2)
    size_px = size_m * _MARGIN / imagery.grid.step_m
    radius_px = min(int(np.hypot(*size_px) / 2) + 2, 1000)
    column, row = np.floor(centre).astype(int) - radius_px
    block = imagery.read_large_window(column, row, 2 * radius_px, 2 * radius_px)
    linear = rotation.T * size_px / REFERENCE_PX  # rows run south, which mirrors the rotation
    shift = centre - [column, row] - linear @ np.full(2, (REFERENCE_PX - 1) / 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(block, np.column_stack([linear, shift]), (REFERENCE_PX,) * 2, flags=flags)


def resize_photo(photo: Image, side_px: int = REFERENCE_PX) -> Image:
    return downscale_image(photo, side_px, side_px)


def crop_box(image: Image, box: Array, margin: float = _MARGIN) -> Image:
    """Cut out `box`, enlarged by the factor `margin` as far as the image allows."""
    centre, half_size = boxes.compute_centres(box), boxes.compute_sizes(box) * margin / 2
    limits = boxes.clip(np.append(centre - half_size, centre + half_size), *image.shape[1::-1])
    left, top, right, bottom = limits.astype(int)
    return image[top : bottom + 1, left : right + 1].copy()


class ReferenceEmbedder:
    def __init__(self, runtime: Runtime) -> None:
        test_input = make_test_input(REFERENCE_PX, REFERENCE_PX)
        self._backbone = runtime.open_subgraph("rpn", "features", test_input)
        features = self._backbone(test_input)[0]
        example = (features, features, features, np.ones((1, 3), np.float32))
        self._building_head = runtime.open("cvdt_building", *example, is_fixed=False)
        self._box = np.array([[REFERENCE_BOX]], np.float32)
        self._drone_head = runtime.open("cvdt_drone", features, self._box, is_fixed=False)
        self._feature_shape = features.shape[1:]
        self.length: int = self._building_head(*example)[0].shape[1]

    def embed_buildings(self, buildings: Sequence[Sequence[Sequence[Image]]]) -> Array:
        """Return (buildings, HEADING_COUNT, length) from each one's three lists of images.

        These are its aerial views by heading, its ground photos and its street photos. The
        features of several photos of one view are averaged.
        """
        features = np.zeros((3, len(buildings), HEADING_COUNT, *self._feature_shape), np.float32)
        if rows := [row for row, (aerial, *_) in enumerate(buildings) if np.any(aerial)]:
            aerial_features = self._extract_features([x for r in rows for x in buildings[r][0]])
            features[0, rows] = aerial_features.reshape(len(rows), *features.shape[2:])
        for row, (_, *photo_lists) in enumerate(buildings):
            for view, photos in enumerate(photo_lists, 1):
                for photo in photos:
                    features[view, row] += self._extract_features([resize_photo(photo)]) / len(
                        photos
                    )
        features = features.reshape(3, -1, *self._feature_shape)
        present = np.asarray(features.any(axis=(2, 3, 4)).T, np.float32)
        embeddings = self._building_head(*features, present)[0] * present.max(axis=1, keepdims=True)
        return np.asarray(embeddings.reshape(len(buildings), HEADING_COUNT, -1))

    def embed_drone_photo(self, photo: Image) -> Array:
        embeddings = [
            self._drone_head(self._extract_features([resize_photo(photo, side_px)]), self._box)[-1]
            for side_px in _DRONE_PHOTO_SIDES_PX
        ]
        return np.asarray(normalize_rows(np.sum(embeddings, axis=0))[0])

    def _extract_features(self, images: Sequence[Image]) -> Array:
        return self._backbone(to_network_input(np.stack(images)))[0]


def load_references(
    site: Site, runtime: Runtime, progress: Progress = report_no_progress
) -> References:
    """Read the embeddings from the site's cache, and first compute any that are outdated."""
    digest = runtime.compute_digest("rpn", "cvdt_building", "cvdt_drone")
    aerial = site.load_cached_arrays(
        "buildings", digest, lambda arrays: _embed_aerial_views(site, runtime, progress, arrays)
    )
    embeddings, radii_m = aerial.read("embeddings"), aerial.read("radii")
    if not site.photos:
        return References(embeddings, radii_m, {}, {})
    photos = site.load_cached_arrays(
        "photos",
        f"{digest}-{site.photos_digest}",
        lambda arrays: _embed_photos(site, radii_m, runtime, progress, arrays),
    )
    pooled = dict(zip(photos.read("pooled_indices").tolist(), photos.read("pooled"), strict=True))
    indices, starts = np.unique(photos.read("drone_indices"), return_index=True)
    drone = dict(zip(indices.tolist(), np.split(photos.read("drone"), starts)[1:], strict=True))
    return References(embeddings, radii_m, pooled, drone)


def _embed_aerial_views(
    site: Site, runtime: Runtime, progress: Progress, arrays: ArrayStore
) -> None:
    embedder, count = ReferenceEmbedder(runtime), len(site.buildings)
    embeddings = arrays.create("embeddings", (count, HEADING_COUNT, embedder.length), np.float16)
    radii_m = arrays.create("radii", (count,), np.float32)
    radii_m[:] = np.nan
    if (imagery := site.map) is None:
        return
    rpn = None
    if any(len(building.outline) == 1 for building in site.buildings):
        rpn = runtime.open("rpn", make_test_input(REFERENCE_PX, REFERENCE_PX), is_fixed=False)

    def embed_batch(start: int) -> None:
        indices = range(start, min(start + _BATCH_SIZE, count))
        for index in indices:
            if rpn and len(outline := site.buildings[index].outline) == 1:
                radii_m[index] = estimate_radius_on_map(rpn, imagery, outline[0])
        embeddings[indices] = embedder.embed_buildings(
            [[_crop_aerial_views(site, index, radii_m[index]), [], []] for index in indices]
        )

    run_in_parallel(embed_batch, range(0, count, _BATCH_SIZE), progress, "Building features")


def _embed_photos(
    site: Site, radii_m: Array, runtime: Runtime, progress: Progress, arrays: ArrayStore
) -> None:
    embedder = ReferenceEmbedder(runtime)
    by_building: dict[int, list[Photo]] = defaultdict(list)
    for photo in site.photos:
        by_building[photo.building_index].append(photo)
    pooled: dict[int, Array] = {}
    drone: dict[int, list[Array]] = {}

    def embed_building(index: int) -> None:
        ground, street, drone_images = (
            _read_photos(photo for photo in by_building[index] if photo.view == view)
            for view in (PhotoView.GROUND, PhotoView.STREET, PhotoView.DRONE)
        )
        if ground or street:
            aerial = _crop_aerial_views(site, index, radii_m[index])
            pooled[index] = embedder.embed_buildings([[aerial, ground, street]])[0]
        drone[index] = [embedder.embed_drone_photo(image) for image in drone_images]

    run_in_parallel(embed_building, by_building, progress, "Photo features")
    for name, values, dtype in (
        ("pooled", [pooled[index] for index in sorted(pooled)], np.float32),
        ("pooled_indices", sorted(pooled), np.int64),
        ("drone", [row for index in sorted(drone) for row in drone[index]], np.float32),
        ("drone_indices", [index for index in sorted(drone) for _ in drone[index]], np.int64),
    ):
        arrays.create(name, np.shape(values), dtype)[:] = values


def _read_photos(photos: Iterable[Photo]) -> list[Image]:
    images = []
    for photo in photos:
        if (image := photo.read_image()) is None:
            log.warning("%s is not a readable image; it is skipped", photo.path)
        else:
            images.append(image)
    return images


def _crop_aerial_views(site: Site, index: int, radius_m: float) -> list[Image]:
    outline = site.buildings[index].outline
    outline = outline if np.isnan(radius_m) else make_disc_outline(outline, radius_m)
    headings_deg = np.arange(HEADING_COUNT) * HEADING_STEP_DEG
    return [crop_aerial_view(site.map, outline, h) for h in headings_deg] if site.map else []
