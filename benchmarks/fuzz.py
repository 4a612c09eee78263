"""Coverage-guided fuzzing of a parser with Atheris. Any exception but `PilotageError` is a fault.

Usage: python -m benchmarks.fuzz records|srt|plan [LIBFUZZER_OPTION...] [CORPUS_DIRECTORY]
"""

import json
import math
import struct
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pilotage"]):
    from pilotage.ground.flights.srt import read_srt
    from pilotage.ground.sites.plan import read_plan
    from pilotage.onboard.errors import PilotageError
    from pilotage.onboard.mavlink.records import StatusRecord, unpack_record

# In memory, since truncating a file on disk takes longer than parsing it.
_scratch = tempfile.TemporaryDirectory(prefix="pilotage-fuzz-", dir="/dev/shm")
_INPUT_PATH = Path(_scratch.name) / "input"

_RECORD_SEEDS = [
    struct.pack("<BBIiiB4HB", 1, 1, 9, 473_000_000, 85_000_000, 200, 1, 2, 3, 4, 2) + b"idName",
    struct.pack("<BBIBBHBB", 1, 2, 9, 1, 1, 60, 3, 0),
    struct.pack("<BBIHiiH", 1, 3, 9, 1, 473_000_000, 85_000_000, 50),
    struct.pack("<BBIiiiH6h", 1, 4, 9, 473_000_000, 85_000_000, 900, 100, 1, 2, 3, 4, 5, 6),
]
_SRT_SEEDS = [
    f"1\n00:00:01,000 --> 00:00:02,000\n{cue}\n\n".encode()
    for cue in (
        "[focal_len: 24.00] [latitude: 47.3] [longitude: 8.5] [rel_alt: 80.0 abs_alt: 480.0] "
        "[gb_yaw: 10.0 gb_pitch: -45.0 gb_roll: 0.0] [dzoom_ratio: 10000]",
        "GPS (8.5, 47.3, 19), H 80.0m, F.PRY (1.0°, 2.0°, 3.0°), G.PRY (-45.0°, 0.0°, 3.0°)",
        "GPS(E: 8.5, N: 47.3, 480m) [Drone: Yaw:1.0, Pitch:2.0] [Gimbal: Yaw:1.0, Pitch:-45.0]",
    )
]
_SIMPLE_ITEM = {"command": 16, "frame": 3, "doJumpId": 1, "params": [0, 0, 0, None, 47.3, 8.5, 80]}
_PLAN_ITEMS = [
    _SIMPLE_ITEM,
    {"TransectStyleComplexItem": {"Items": [_SIMPLE_ITEM]}},
    {"landCoordinate": [47.3, 8.5, 0], "loiterCoordinate": [47.31, 8.5, 40]},
    {"complexItemType": "StructureScan", "Altitude": 30, "Layers": 2, "polygon": [[47.3, 8.5]]},
]
_PLAN_SEEDS = [
    *(
        json.dumps({"mission": {"plannedHomePosition": [47.3, 8.5, 400], "items": [item]}}).encode()
        for item in _PLAN_ITEMS
    ),
    b"QGC WPL 110\n0 1 0 16 0 0 0 0 47.3 8.5 400 1\n1 0 3 22 0 0 0 0 0 0 50 1\n"
    b"2 0 3 18 1 0 40 0 47.31 8.5 80 1\n3 0 0 178 1 9 0 0 0 0 0 1\n4 0 0 177 2 1 0 0 0 0 0 1\n"
    b"5 0 0 20 0 0 0 0 0 0 0 1\n",
]


def check_record(data: bytes) -> None:
    record = unpack_record(data)
    if record and not isinstance(record, StatusRecord):
        assert abs(record.lat) <= 90 and abs(record.lon) <= 180


def check_srt(data: bytes) -> None:
    _INPUT_PATH.write_bytes(data)
    with suppress(PilotageError):
        assert all(0 <= record.time_s < math.inf for record in read_srt(_INPUT_PATH))


def check_plan(data: bytes) -> None:
    _INPUT_PATH.write_bytes(data)
    with suppress(PilotageError):
        for waypoint in read_plan(_INPUT_PATH).waypoints:
            assert abs(waypoint.position.lat) <= 90 and abs(waypoint.position.lon) <= 180
            assert math.isfinite(waypoint.altitude_m)


_TARGETS: dict[str, tuple[Callable[[bytes], None], list[bytes]]] = {
    "records": (check_record, _RECORD_SEEDS),
    "srt": (check_srt, _SRT_SEEDS),
    "plan": (check_plan, _PLAN_SEEDS),
}


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in _TARGETS:
        sys.exit(__doc__)
    check_input, seeds = _TARGETS[sys.argv[1]]
    (seed_directory := Path(_scratch.name) / "seeds").mkdir()
    for index, seed in enumerate(seeds):
        (seed_directory / str(index)).write_bytes(seed)
    options = ["-max_total_time=600", "-print_final_stats=1", *sys.argv[2:], str(seed_directory)]
    atheris.Setup([sys.argv[0], *options], check_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
