"""Reference photos, from one directory for each building, named by its id or its name."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
import PIL.Image
import PIL.ImageOps
from pi_heif import register_heif_opener

from pilotage.onboard.arrays import Image
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import Building, Site
from pilotage.onboard.formats.site_photos import MAX_PHOTO_SIDE_PX, PhotoCredit, PhotoView
from pilotage.onboard.formats.tables import read_json
from pilotage.onboard.utils.progress import Progress

log = logging.getLogger(__name__)

CREDIT_SUFFIX = ".credit.json"
DECODING_ERRORS = (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError)
_MIN_SIDE_PX = 16
_METADATA_SUFFIXES = (".json", ".txt", ".xmp", ".aae", ".ini", ".db", ".md")
_VIEW_PREFIXES = {
    "ground": PhotoView.GROUND,
    "street": PhotoView.STREET,
    "drone": PhotoView.DRONE,
    "aerial": PhotoView.DRONE,
    "dji_": PhotoView.DRONE,
}


@dataclass
class PhotoReport:
    view_counts: Counter[PhotoView] = field(default_factory=Counter)
    building_indices: set[int] = field(default_factory=set)
    duplicate_count: int = 0
    skipped_count: int = 0

    def __str__(self) -> str:
        views = ", ".join(f"{self.view_counts[view]} {view}" for view in PhotoView)
        return (
            f"Photos: used {self.view_counts.total()} of {len(self.building_indices)} buildings "
            f"({views}); {self.duplicate_count} already in the site; {self.skipped_count} skipped."
        )


def normalize_name(name: str) -> str:
    """`name` without case, accent encoding or the punctuation that file systems refuse."""
    return re.sub(r"[\W_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


class BuildingLookup:
    """Resolves a file name to buildings: by exact id, exact name, then their normalised forms."""

    def __init__(self, buildings: Iterable[Building]) -> None:
        self._tables: list[dict[str, list[int]]] = [{}, {}, {}, {}]
        for index, building in enumerate(buildings):
            keys = (building.id, building.name, *map(normalize_name, (building.id, building.name)))
            for table, key in zip(self._tables, keys, strict=True):
                table.setdefault(key, []).append(index)

    def find_indices(self, name: str) -> list[int]:
        keys = (name, name, normalize_name(name), normalize_name(name))
        matches = (table.get(key) for table, key in zip(self._tables, keys, strict=True) if key)
        return next(filter(None, matches), [])


def decode_photo(source: Path | BinaryIO, max_side_px: int = MAX_PHOTO_SIDE_PX) -> Image:
    """The upright 8-bit BGR image, at most `max_side_px` a side; raises `DECODING_ERRORS`."""
    register_heif_opener()
    with PIL.Image.open(source) as file:
        file.draft("RGB", (max_side_px, max_side_px))
        image = PIL.ImageOps.exif_transpose(file)
    if min(image.size) < _MIN_SIDE_PX:
        raise ValueError(f"{image.width} x {image.height} pixels is under {_MIN_SIDE_PX} a side")
    if image.mode.startswith("I"):  # Pillow clips 16-bit grey when it converts it
        image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("RGB")
    image.thumbnail((max_side_px, max_side_px))
    return np.ascontiguousarray(np.asarray(image)[..., ::-1])


def import_photos(directory: Path, site: Site, progress: Progress) -> PhotoReport:
    """Add every readable photo under `directory` to `site`; name and skip the others."""
    report = PhotoReport()
    assignments = list(_assign_photos(directory, site, report))
    for index, path, view in progress(assignments, "Photos") if assignments else ():
        try:
            image, credit = decode_photo(path), _read_credit(path)
        except (*DECODING_ERRORS, PilotageError) as error:
            log.warning("%s is skipped: it is not a readable photo (%s)", path, error)
            report.skipped_count += 1
            continue
        if site.add_photo(index, view, image, credit):
            report.view_counts[view] += 1
            report.building_indices.add(index)
        else:
            report.duplicate_count += 1
    if not report.view_counts and not report.duplicate_count:
        raise PilotageError(
            f"{directory} holds no readable photo in a directory named by a building's id or name"
        )
    return report


def _assign_photos(
    directory: Path, site: Site, report: PhotoReport
) -> Iterator[tuple[int, Path, PhotoView]]:
    lookup = BuildingLookup(site.buildings)
    for entry in sorted(directory.iterdir()):
        candidates = sorted(entry.rglob("*")) if entry.is_dir() else [entry]
        paths = [path for path in candidates if _may_be_photo(path, directory)]
        if not paths:
            continue
        name = entry.name if entry.is_dir() else entry.stem
        indices = lookup.find_indices(name)
        if len(indices) == 1:
            yield from ((indices[0], path, _infer_view(path.relative_to(entry))) for path in paths)
            continue
        ids = ", ".join(site.buildings[index].id for index in indices[:5])
        cause = f"name it by one of the ids {ids}" if ids else "no building has that id or name"
        log.warning("%s is skipped, with %d photos: %s", entry, len(paths), cause)
        report.skipped_count += len(paths)


def _may_be_photo(path: Path, root: Path) -> bool:
    is_hidden = any(part.startswith((".", "__MACOSX")) for part in path.relative_to(root).parts)
    return path.is_file() and not is_hidden and path.suffix.lower() not in _METADATA_SUFFIXES


def _infer_view(relative_path: Path) -> PhotoView:
    """The view that a subdirectory's name, or else the file's, starts with."""
    for part in relative_path.parts:
        for prefix, view in _VIEW_PREFIXES.items():
            if part.lower().startswith(prefix):
                return view
    return PhotoView.GROUND


def _read_credit(photo_path: Path) -> PhotoCredit | None:
    path = photo_path.with_suffix(CREDIT_SUFFIX)
    if not path.exists():
        return None
    try:
        return PhotoCredit(**read_json(path))
    except TypeError:
        raise PilotageError(f"{path} must hold author, license and url") from None
