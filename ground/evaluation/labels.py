"""Building boxes on images, and their COCO files."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import read_text
from pilotage.onboard.observation import TelemetrySample


@dataclass(frozen=True)
class Label:
    building_id: str
    box: Array
    is_scored: bool  # false when too small, hidden or cut off: COCO's `iscrowd`


@dataclass(frozen=True)
class LabelledImage:
    """A labelled image."""

    image: Path
    labels: list[Label]
    sensors: TelemetrySample | None = None
    subsets: set[str] = field(default_factory=set)  # the test splits that it belongs to
    proposals: Array | None = None  # as its data set gives them


def read_labels(path: Path) -> dict[str, list[Label]]:
    """Each labelled image's file name and its boxes."""
    try:
        coco = json.loads(read_text(path))
        names = {image["id"]: image["file_name"] for image in coco["images"]}
        labels: dict[str, list[Label]] = {name: [] for name in names.values()}
        for annotation in coco["annotations"]:
            x, y, width, height = map(float, annotation["bbox"])
            box = np.array([x, y, x + width, y + height])
            label = Label(
                str(annotation.get("building_id", "")), box, not annotation.get("iscrowd")
            )
            labels[names[annotation["image_id"]]].append(label)
    except (ValueError, KeyError, TypeError) as error:
        raise PilotageError(f"{path} is not a COCO file of boxes: {error!r}") from None
    return labels


def write_labels(path: Path, labels: dict[str, list[Label]], width: int, height: int) -> None:
    images = [
        {"id": index, "file_name": name, "width": width, "height": height}
        for index, name in enumerate(labels)
    ]
    pairs = ((index, label) for index, own in enumerate(labels.values()) for label in own)
    annotations = [
        {
            "id": number,
            "image_id": index,
            "category_id": 1,
            "bbox": [*label.box[:2], *(label.box[2:] - label.box[:2])],
            "building_id": label.building_id,
            "iscrowd": int(not label.is_scored),
        }
        for number, (index, label) in enumerate(pairs)
    ]
    categories = [{"id": 1, "name": "building"}]
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
