"""NAIP aerial tiles of the same places in different years, split by city."""

from collections import defaultdict
from pathlib import Path

from pilotage.onboard.arrays import Image
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import read_image

TILE_M_PER_PX = 0.6
HELD_OUT_CITIES = ("chico", "eureka", "bishop")


def list_places(data_directory: Path, held_out: bool = False) -> list[list[Path]]:
    """List `train/naip/CITY_NUMBER_YEAR.tif` by place, for places with at least two years."""
    directory = data_directory / "train" / "naip"
    years: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(directory.glob("*.tif")):
        if path.name.startswith(HELD_OUT_CITIES) == held_out:
            years[path.stem.rpartition("_")[0]].append(path)
    places = [paths for paths in years.values() if len(paths) > 1]
    if not places:
        raise PilotageError(
            f"{directory}: no {'held-out' if held_out else 'training'} place has two tiles named "
            f"CITY_NUMBER_YEAR.tif; the held-out cities are {', '.join(HELD_OUT_CITIES)}"
        )
    return places


def read_places(data_directory: Path, held_out: bool = False) -> list[list[Image]]:
    return [list(map(read_image, paths)) for paths in list_places(data_directory, held_out)]
