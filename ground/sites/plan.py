"""Mission files: a QGroundControl `.plan` or a Mission Planner `.waypoints`."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pilotage.ground.sites.mission import (
    Command,
    Frame,
    Mission,
    MissionItem,
    check_item_count,
    compile_mission,
)
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import parse_json, read_text

PLAN_SUFFIXES = (".plan", ".waypoints", ".txt")
MAX_PLAN_MB = 10
_WAYPOINTS_HEADER = "QGC WPL"
_WAYPOINTS_COLUMN_COUNT = 12
_MAX_LINE_LENGTH = 1000


def read_plan(path: Path) -> Mission:
    return parse_plan(read_text(path, MAX_PLAN_MB), str(path))


def parse_plan(text: str, source: str) -> Mission:
    """Parse either format, told apart by content; `source` names the file in errors."""
    if text.lstrip().startswith("{"):
        home, items = _parse_qgc_plan(parse_json(text, source), source)
    else:
        home, items = _parse_waypoints(text, source)
    return compile_mission(home, items, source)


def _parse_waypoints(text: str, source: str) -> tuple[tuple[float, ...], list[MissionItem]]:
    check_item_count(text.count("\n") // 4, source)  # allowing for blank lines and comments
    lines = [
        (number, line)
        for number, line in enumerate(map(str.strip, text.split("\n")), 1)
        if line.strip(",; \t") and not line.startswith("#")
    ]
    check_item_count(len(lines) - 1, source)
    if not lines or not lines[0][1].strip('"').upper().startswith(_WAYPOINTS_HEADER):
        raise PilotageError(
            f"{source} is neither a QGroundControl plan nor a waypoint list, "
            f"which starts with '{_WAYPOINTS_HEADER} 110'"
        )
    items = [_parse_waypoint_line(line, f"{source} line {number}") for number, line in lines[1:]]
    # Ground stations write the home position as item 0; scripts may start with the take-off.
    if items and items[0].number == 0 and items[0].command in (0, Command.WAYPOINT):
        home, is_absolute = items[0].parameters[4:], items[0].frame == Frame.GLOBAL
        if is_absolute or not home[2]:
            return (home if is_absolute else home[:2]), items[1:]
    return (), items


def _parse_waypoint_line(line: str, location: str) -> MissionItem:
    # At most seven commas can be decimal marks. Hand-written files omit the last column.
    is_comma_separated = line.count(",") >= _WAYPOINTS_COLUMN_COUNT - 2
    separator = r"\s*,\s*" if is_comma_separated else r"\s*;\s*|\s+"
    cells = re.split(separator, line[:_MAX_LINE_LENGTH].rstrip(",;"))
    try:
        if not _WAYPOINTS_COLUMN_COUNT - 1 <= len(cells) <= _WAYPOINTS_COLUMN_COUNT:
            raise ValueError
        values = [float(cell.strip(' "').replace(",", ".")) for cell in cells]
        return MissionItem(int(values[0]), int(values[3]), int(values[2]), tuple(values[4:11]))
    except (ValueError, OverflowError):
        raise PilotageError(
            f"{location}: expected {_WAYPOINTS_COLUMN_COUNT} numbers, found {line[:100]!r}"
        ) from None


def _parse_qgc_plan(content: Any, source: str) -> tuple[tuple[float, ...], list[MissionItem]]:
    items: list[MissionItem] = []
    location = source
    try:
        mission = content["mission"]
        home = _convert_numbers(mission.get("plannedHomePosition", ()))
        for index, entry in enumerate(mission["items"], 1):
            location = f"{source} item {index}"
            items += _expand_entry(entry, items[-1].number + 1 if items else 1, location)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a value has the wrong type"
        raise PilotageError(f"{location} is not a valid QGroundControl plan: {cause}") from None
    return home, items


def _convert_numbers(values: Any) -> tuple[float, ...]:
    return tuple(math.nan if value is None else float(value) for value in values)


def _convert_simple_item(entry: Any, default_number: int) -> MissionItem:
    parameters = entry["params"]
    if "coordinate" in entry:  # mission version 1
        parameters = [*parameters[:4], *entry["coordinate"]]
    if len(parameters) != 7:
        raise ValueError
    return MissionItem(
        int(entry.get("doJumpId", default_number)),
        int(entry["command"]),
        int(entry.get("frame", Frame.GLOBAL_RELATIVE_ALT)),
        _convert_numbers(parameters),
    )


def _expand_entry(entry: Any, number: int, location: str) -> Iterator[MissionItem]:
    def make_item(command: Command, coordinate: Any, frame: Frame) -> MissionItem:
        lat, lon, altitude_m = _convert_numbers(coordinate)
        return MissionItem(number, command, frame, (0, 0, 0, 0, lat, lon, altitude_m))

    if "command" in entry:
        yield _convert_simple_item(entry, number)
    elif "TransectStyleComplexItem" in entry:  # a survey or a corridor scan
        if not (nested := entry["TransectStyleComplexItem"].get("Items")):
            raise PilotageError(f"{location} has no transects: save it again in QGroundControl")
        yield from (_convert_simple_item(item, number + i) for i, item in enumerate(nested))
    elif "landCoordinate" in entry:  # a fixed-wing or VTOL landing pattern
        is_relative = entry.get("altitudesAreRelative", True)
        frame = Frame.GLOBAL_RELATIVE_ALT if is_relative else Frame.GLOBAL
        approach = entry.get("landingApproachCoordinate") or entry["loiterCoordinate"]
        yield make_item(Command.WAYPOINT, approach, frame)
        yield make_item(Command.LAND, entry["landCoordinate"], frame)
    elif entry.get("complexItemType") == "StructureScan":
        # Its lowest layer, around the outline, is the worst case for matching.
        altitude_m = entry["ScanBottomAlt" if "ScanBottomAlt" in entry else "Altitude"]
        altitude_m += entry.get("StructureHeight", 0) / entry.get("Layers", 1) / 2
        for vertex in (*entry["polygon"], entry["polygon"][0]):
            yield make_item(Command.WAYPOINT, (*vertex[:2], altitude_m), Frame.GLOBAL_RELATIVE_ALT)
    else:
        raise PilotageError(
            f"{location} is of the unknown type {str(entry.get('complexItemType'))[:40]!r}: "
            "upload the mission, download it and save it again to expand it into waypoints"
        )
