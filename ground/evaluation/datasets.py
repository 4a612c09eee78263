"""Labelled images to train and evaluate on, in the layouts that docs/models.md lists."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from pilotage.ground.evaluation.drone_br import is_drone_br, read_boxes, read_drone_br
from pilotage.ground.evaluation.labels import Label, LabelledImage, read_labels
from pilotage.ground.importers.images import list_images
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.flight import read_flight

FLIGHT_LABELS = "boxes.coco.json"


def read_labelled_images(path: Path) -> list[LabelledImage]:
    if not path.exists():
        raise PilotageError(f"{path}: no such file or directory")
    if path.is_file():
        images = _read_coco(path)
    elif is_drone_br(path):
        images = read_drone_br(path).images
    elif (path / "frames.csv").exists():
        logged = dict(read_flight(path).rows)
        images = [
            replace(s, sensors=logged.get(s.image.name)) for s in _read_coco(path / FLIGHT_LABELS)
        ]
    else:
        images = [
            _read_drone_bd(image)
            for directory in sorted(path.glob("**/img"))
            for image in list_images(directory)
        ]
    if not any(image.labels for image in images):
        raise PilotageError(
            f"{path} holds no boxes as COCO, a flight, Drone-BR or Drone-BD has them"
        )
    return images


def _read_coco(path: Path) -> list[LabelledImage]:
    images = []
    for name, labels in read_labels(path).items():
        candidates = [path.parent / directory / name for directory in (".", "frames", "images")]
        images.append(
            LabelledImage(next((p for p in candidates if p.is_file()), candidates[0]), labels)
        )
    return images


def _read_drone_bd(image: Path) -> LabelledImage:
    annotations = image.parents[1] / "annotation" / f"{image.stem}.xml"
    if annotations.exists():
        try:
            edges = [
                [float(element.findtext(edge, "")) for edge in ("xmin", "ymin", "xmax", "ymax")]
                for element in ElementTree.parse(annotations).iterfind(".//xmin/..")
            ]
        except (ElementTree.ParseError, ValueError) as error:
            raise PilotageError(f"{annotations} is not a valid list of boxes: {error}") from None
    else:
        edges = read_boxes(annotations.with_suffix(".txt"))
    return LabelledImage(image, [Label("", np.array(box), True) for box in edges])


def read_photo_collections(directory: Path) -> list[list[Path]]:
    """The photos of each building that has two or more: one directory for each, at any depth."""
    collections = [list_images(path) for path in sorted(directory.rglob("*")) if path.is_dir()]
    collections = [paths for paths in collections if len(paths) > 1]
    if len(collections) < 2:
        raise PilotageError(
            f"{directory} needs a directory for each building, with two photos or more"
        )
    return collections
