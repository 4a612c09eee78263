"""Reading and writing of the site directory. docs/sites.md gives the format."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site_photos import (
    PHOTO_FILE_PATTERN,
    Photo,
    PhotoCredit,
    list_photos,
    write_photo,
)
from pilotage.onboard.formats.site_photos import PhotoView as PhotoView
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.geometry.raster import Grid, Raster
from pilotage.onboard.utils.atomic import replace_directory_atomically

FORMAT = 1
MANIFEST_FILE = "site.json"
_OWN_ENTRIES = {
    MANIFEST_FILE,
    "map.npy",
    "elevation.npy",
    "buildings.json",
    "photos",
    "cache",
    "state",
}


def load_memory_mapped(path: Path) -> Array:
    return np.asarray(np.load(path, mmap_mode="r"))


@dataclass(frozen=True)
class Building:
    id: str
    name: str
    outline: Array  # (n, 2) east, north, not closed; a single row for a bare point
    height_m: float | None  # above its own ground


@dataclass(frozen=True)
class Site:
    directory: Path
    frame: LocalFrame
    map: Raster | None  # BGR; pure black where there is no imagery
    elevation: Raster | None  # metres
    elevation_datum: str | None = None  # "sea-level" or "ellipsoid", if stated
    credits: tuple[str, ...] = ()  # attributions that the sources' licences require
    load_array: Callable[[Path], Array] = load_memory_mapped

    @cached_property
    def buildings(self) -> list[Building]:
        """Read on first use, so that a large site does not delay the daemon's heartbeat."""
        with _report_damage(self.directory):
            return list(
                json.loads(
                    (self.directory / "buildings.json").read_bytes(), object_hook=_decode_building
                )
            )

    @property
    def summary(self) -> str:
        area = "no map"
        if self.map:
            west, south, east, north = self.map.bounds / 1000
            area = f"a map of {east - west:.1f} x {north - south:.1f} km"
        datum = (
            f", elevation ({self.elevation_datum or 'datum unstated'})" if self.elevation else ""
        )
        return f"{self.directory}: {area}, {len(self.buildings)} buildings{datum}"

    @property
    def state_directory(self) -> Path:
        """For what flights learn about this site. It may not exist yet; a rebuild removes it."""
        return self.directory / "state"

    @cached_property
    def photos(self) -> list[Photo]:
        """Reference photos of the buildings, as of the first use of this property."""
        return list_photos(self.directory / "photos")

    @cached_property
    def photos_digest(self) -> str:
        """A hash of the set in `photos`, for the keys of caches that depend on it."""
        names = [photo.path.name for photo in self.photos]
        return hashlib.sha256(" ".join(names).encode()).hexdigest()[:12]

    def add_photo(
        self, index: int, view: PhotoView, image: Image, credit: PhotoCredit | None = None
    ) -> bool:
        """Store a photo of building `index` atomically; return False for a duplicate."""
        return bool(write_photo(self.directory / "photos", f"{index}-{view}", image, credit))

    def save_crop(self, index: int, sector: int, image: Image) -> None:
        """Store a drone view of building `index`, replacing the last one from `sector` (0-9)."""
        directory, prefix = self.directory / "photos", f"{index}-{PhotoView.DRONE}-s{sector}"
        if path := write_photo(directory, prefix, image):
            for outdated in set(directory.glob(f"{prefix}-*.jpg")) - {path}:
                outdated.unlink()

    def load_cached_arrays(
        self, kind: str, key: str, fill: Callable[["ArrayStore"], None]
    ) -> "ArrayStore":
        """Arrays derived from the sources, made by `fill` unless they exist under this `key`."""
        directory = self.directory / "cache" / f"{kind}-{key}"
        if not directory.exists():
            with replace_directory_atomically(directory) as draft:
                fill(ArrayStore(draft))
            for outdated in set(directory.parent.glob(f"{kind}-*")) - {directory}:
                shutil.rmtree(outdated)
        return ArrayStore(directory, self.load_array)


@dataclass(frozen=True)
class ArrayStore:
    """A directory of named, memory-mapped arrays."""

    directory: Path
    load_array: Callable[[Path], Array] = load_memory_mapped

    def create(self, name: str, shape: tuple[int, ...], dtype: type) -> Array:
        required_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        # A full disk would otherwise kill the process with SIGBUS as it fills the mapping.
        if shutil.disk_usage(self.directory).free < required_bytes:
            raise PilotageError(f"the disk is too full: {name} needs {required_bytes / 1e6:.0f} MB")
        return np.lib.format.open_memmap(self.directory / f"{name}.npy", "w+", dtype, shape)

    def read(self, name: str) -> Array:
        path = self.directory / f"{name}.npy"
        try:
            return self.load_array(path)
        except (ValueError, EOFError):
            raise PilotageError(f"{path} is damaged: copy or build the site again") from None


class SiteDraft:
    """A site being written; see `create_site`."""

    def __init__(self, directory: Path, frame: LocalFrame) -> None:
        self._directory = directory
        self._manifest: dict[str, Any] = {"format": FORMAT, "origin": frame.origin._asdict()}
        self.add_buildings([])

    def add_raster(
        self, name: Literal["map", "elevation"], grid: Grid, shape: tuple[int, ...], dtype: type
    ) -> Raster:
        """An empty layer for the caller to fill."""
        self._manifest[name] = asdict(grid)
        return Raster(grid, ArrayStore(self._directory).create(name, shape, dtype))

    def add_buildings(self, buildings: list[Building]) -> None:
        records = [{**vars(b), "outline": b.outline.round(3).tolist()} for b in buildings]
        (self._directory / "buildings.json").write_text(json.dumps(records))

    def write_manifest(
        self, elevation_datum: str | None = None, credits: Sequence[str] = ()
    ) -> Site:
        """Finish the layers, and open the result so that photos and caches can be added."""
        self._manifest |= {"elevation_datum": elevation_datum, "credits": list(credits)}
        (self._directory / MANIFEST_FILE).write_text(json.dumps(self._manifest, indent=2))
        return open_site(self._directory)


def check_replaceable(directory: Path) -> None:
    if directory.exists():
        entries = {entry.name for entry in directory.iterdir()}
        photos = {
            f"photos/{path.name}"
            for path in directory.glob("photos/*")
            if not PHOTO_FILE_PATTERN.fullmatch(path.name)
        }
        foreign = (entries - _OWN_ENTRIES) | photos if MANIFEST_FILE in entries else entries
        if foreign:
            raise PilotageError(
                f"{directory} holds {min(foreign)}, which is no part of a site: "
                "choose another directory"
            )


@contextmanager
def create_site(directory: Path, frame: LocalFrame) -> Iterator[SiteDraft]:
    """Write a site that replaces `directory` only if the block succeeds."""
    check_replaceable(directory)
    with replace_directory_atomically(directory.resolve()) as draft:
        yield SiteDraft(draft, frame)


def open_site(
    directory: Path | str, load_array: Callable[[Path], Array] = load_memory_mapped
) -> Site:
    """Open a directory that `pilotage site build` wrote. Its rasters are memory-mapped."""
    directory = Path(directory)
    if not (directory / MANIFEST_FILE).is_file():
        raise PilotageError(f"{directory} is not a site: make one with `pilotage site build`")
    with _report_damage(directory):
        manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        if manifest["format"] > FORMAT:
            raise PilotageError(
                f"{directory} has site format {manifest['format']}: upgrade Pilotage"
            )
        imagery, elevation = (
            Raster(Grid(**manifest[name]), ArrayStore(directory, load_array).read(name))
            if name in manifest
            else None
            for name in ("map", "elevation")
        )
        frame = LocalFrame(LatLon(**manifest["origin"]))
        credits = tuple(manifest.get("credits", ()))
        datum = manifest.get("elevation_datum")
        return Site(directory, frame, imagery, elevation, datum, credits, load_array)


def _decode_building(record: dict[str, Any]) -> Building:
    return Building(record["id"], record["name"], np.array(record["outline"]), record["height_m"])


@contextmanager
def _report_damage(directory: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise PilotageError(f"{directory} is damaged ({error}): copy or build it again") from None
