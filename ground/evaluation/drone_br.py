"""The layout of Drone-BR (Chen et al. 2018): a pose and a list of named boxes for each image."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pilotage.ground.evaluation.labels import Label, LabelledImage
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import Row
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.observation import TelemetrySample

HFOV_DEG = 82.0
# Pitch was not logged: the camera looks between the horizon and 20 degrees below it.
PITCH_DEG, PITCH_SD_DEG = -10.0, 6.0


@dataclass(frozen=True)
class DroneBr:
    images: list[LabelledImage]
    buildings: dict[str, LatLon]  # a building's id is its name


def is_drone_br(directory: Path) -> bool:
    return (directory / "location.txt").is_file()


def _read_rows(path: Path, columns: str, separator: str | None) -> list[Row]:
    # Two of the published files are not UTF-8; their buildings are known by position.
    lines = path.read_text("utf-8-sig", errors="replace").split("\n")
    return [
        Row(
            f"{path} line {number}",
            dict(zip(columns.split(), map(str.strip, line.split(separator)), strict=False)),
        )
        for number, line in enumerate(lines, 1)
        if line.strip()
    ]


def _parse_position(row: Row) -> LatLon:
    return LatLon(row.parse_number("lat", -90, 90), row.parse_number("lon", -180, 180))


def _parse_box(row: Row) -> list[float]:
    return [row.parse_number(edge, -1e5, 1e5) for edge in ("x1", "y1", "x2", "y2")]


def read_boxes(path: Path) -> list[list[float]]:
    """Lines that begin with x1 y1 x2 y2."""
    return [_parse_box(row) for row in _read_rows(path, "x1 y1 x2 y2", None)]


def read_drone_br(directory: Path) -> DroneBr:
    poses = {
        r.get_text("name"): r
        for r in _read_rows(directory / "location.txt", "name lat lon compass height", None)
    }
    listed = {
        name: _read_rows(directory / "poi" / f"{name}.txt", "name lat lon types photo box", "\t")
        for name in poses
    }
    if not any(listed.values()):
        raise PilotageError(f"{directory} lists no building")
    ids: dict[LatLon, str] = {}
    for row in sorted(
        (r for rows in listed.values() for r in rows), key=lambda r: "\ufffd" in r.get_text("name")
    ):
        name = row.get_text("name")
        ids.setdefault(_parse_position(row), f"{name} {len(ids)}" if name in ids.values() else name)

    images = []
    for name, pose in poses.items():
        labels = []
        for row in listed[name]:
            edges = dict(
                zip(("x1", "y1", "x2", "y2"), row.get_text("box").split(","), strict=False)
            )
            labels.append(
                Label(
                    ids[_parse_position(row)], np.array(_parse_box(Row(row.location, edges))), True
                )
            )
        attitude = Attitude(0, PITCH_DEG, pose.parse_number("compass", -360, 360))
        proposed = directory / "faster_bb" / f"{name}.txt"
        images.append(
            LabelledImage(
                directory / "frame" / "all" / f"{name}.jpg",
                labels,
                TelemetrySample(
                    0.0, pose.parse_number("height", 0, 10_000), attitude, _parse_position(pose)
                ),
                {path.parents[1].name for path in directory.glob(f"frame/*/test/{name}.*")},
                np.reshape(read_boxes(proposed), (-1, 4)) if proposed.exists() else None,
            )
        )
    return DroneBr(images, {name: position for position, name in ids.items()})
