"""The `photos` directory of a site: any number of reference images of each building."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

import cv2

from pilotage.onboard.arrays import Image
from pilotage.onboard.utils.atomic import replace_atomically
from pilotage.onboard.utils.text_enum import TextEnum

MAX_PHOTO_SIDE_PX = 640
PHOTO_FILE_PATTERN = re.compile(
    r"(\d+)-(ground|street|drone)(?:-s\d)?(?:-[0-9a-f]{12})?\.(jpg|json)"
)


class PhotoView(TextEnum):
    GROUND = "ground"
    STREET = "street"
    DRONE = "drone"


@dataclass(frozen=True)
class PhotoCredit:
    author: str
    license: str
    url: str


@dataclass(frozen=True)
class Photo:
    building_index: int
    view: PhotoView
    path: Path

    def read_image(self) -> Image | None:
        """The upright BGR image, or None if the file is damaged."""
        return cv2.imread(str(self.path))


def list_photos(directory: Path) -> list[Photo]:
    """The photos in file name order."""
    return [
        Photo(int(match[1]), PhotoView(match[2]), path)
        for path in sorted(directory.glob("*.jpg"))
        if (match := PHOTO_FILE_PATTERN.fullmatch(path.name))
    ]


def write_photo(
    directory: Path, prefix: str, image: Image, credit: PhotoCredit | None = None
) -> Path | None:
    """Store `image` as PREFIX-HASH.jpg; return None if the same photo is already stored."""
    if (scale := MAX_PHOTO_SIDE_PX / max(image.shape[:2])) < 1:
        height, width = (max(round(side * scale), 1) for side in image.shape[:2])
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    content = cv2.imencode(".jpg", image)[1].tobytes()
    path = directory / f"{prefix}-{hashlib.sha256(content).hexdigest()[:12]}.jpg"
    if credit:
        with replace_atomically(path.with_suffix(".json")) as staged:
            staged.write_text(json.dumps(asdict(credit)))
    if path.exists():
        return None
    with replace_atomically(path) as staged:
        staged.write_bytes(content)
    return path
