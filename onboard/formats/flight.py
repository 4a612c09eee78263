"""A recorded flight: `frames/`, `frames.csv` and `camera.yaml`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from pilotage.onboard.arrays import Image
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.camera_file import check_frame_size, read_camera
from pilotage.onboard.formats.settings import Mount
from pilotage.onboard.formats.tables import LAT_LON_ALIASES, Row, read_table
from pilotage.onboard.formats.yaml_files import StrictModel, read_yaml
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.mavlink.gps import make_gps_position
from pilotage.onboard.observation import Observation, TelemetrySample

COLUMNS = ("image", "time_s", "lat", "lon", "height_m", "roll_deg", "pitch_deg", "yaw_deg")
_OPTIONAL_COLUMNS = ("takeoff_amsl_m", "east_m_s", "north_m_s", "hfov_deg")
FRAMES_HEADER = ",".join((*COLUMNS, *_OPTIONAL_COLUMNS))
METADATA_FILE = "flight.yaml"
_ALIASES = LAT_LON_ALIASES | {axis: f"{axis}_deg" for axis in ("roll", "pitch", "yaw")}
_DECODING_FLAGS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


def read_image(path: Path, reduction: int = 1) -> Image:
    """A JPEG is decoded at 1 / `reduction` of its size, which is faster. Others would alias."""
    content = np.fromfile(path, np.uint8)
    flags = _DECODING_FLAGS[reduction if path.suffix.lower() in (".jpg", ".jpeg") else 1]
    image = cv2.imdecode(content, flags) if content.size else None
    if image is None:
        raise PilotageError(f"{path} is not a readable image")
    return image


class FlightMetadata(StrictModel):
    """The camera settings that the daemon used while it recorded."""

    format: Literal[1] = 1
    mount: Mount
    delay_s: float = 0.0


@dataclass(frozen=True)
class Flight:
    directory: Path
    camera: Camera
    rows: list[tuple[str, TelemetrySample]]
    load: Callable[[str, int], Image | None]
    """From a name and a reduction, which it may ignore. None for a damaged frame of a video."""
    start_time_utc_s: float | None = None  # Unix time at time_s = 0, if the log has it
    notes: tuple[str, ...] = ()  # for the user: what was estimated rather than read

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Observation]:
        """Observations in time order; each frame is decoded when it is reached."""
        return map(self.read_observation, range(len(self)))

    def read_observation(self, index: int, min_width: float = np.inf) -> Observation:
        """The frame may be reduced as far as `min_width`.

        A recording names no image for an instant at which the camera gave no frame.
        """
        name, sample = self.rows[index]
        width, height = self.camera.width, self.camera.height
        reductions = (n for n in _DECODING_FLAGS if not (width % n or height % n))
        reduction = max((n for n in reductions if width / n >= min_width), default=1)
        return Observation(name, self._load_frame(name, reduction) if name else None, sample)

    def drop_gps_from(self, time_s: float) -> "Flight":
        """The autopilot's velocity goes too, since it was estimated with GPS."""
        rows = [
            (name, replace(s, gps=None, velocity_m_s=None) if s.gps and s.time_s >= time_s else s)
            for name, s in self.rows
        ]
        return replace(self, rows=rows)

    def _load_frame(self, name: str, reduction: int = 1) -> Image | None:
        if (frame := self.load(name, reduction)) is None:
            return None
        size, expected = (frame.shape[1], len(frame)), (self.camera.width, self.camera.height)
        if reduction > 1 and size != expected:
            is_reduced = (size[0] * reduction, size[1] * reduction) == expected
            return frame if is_reduced else self._load_frame(name)
        check_frame_size(f"{name} of {self.directory}", size, self.camera)
        return frame

    def read_frame(self, name: str) -> Image:
        if (frame := self._load_frame(name)) is None:
            raise PilotageError(f"{self.directory} is damaged at frame {name}")
        return frame


def read_flight(directory: Path, camera: Camera | None = None) -> Flight:
    if not directory.is_dir():
        raise PilotageError(f"{directory}: no such flight directory")
    camera = camera or read_camera(directory / "camera.yaml")
    is_recording = (directory / METADATA_FILE).exists()
    if is_recording:
        read_yaml(directory / METADATA_FILE, FlightMetadata)  # refuses a later format
    required = [column for column in COLUMNS if column != "roll_deg"]
    rows: list[tuple[str, TelemetrySample]] = []
    for row in read_table(directory / "frames.csv", required, _ALIASES, may_be_cut=is_recording):
        sample = _parse_sample(row)
        if rows and sample.time_s < rows[-1][1].time_s:
            raise PilotageError(f"{row.location}: time_s goes backwards; sort the rows by time")
        rows.append((row.cells.get("image", "") if is_recording else row.get_text("image"), sample))
    if not rows:
        raise PilotageError(f"{directory / 'frames.csv'} lists no frame")
    return Flight(
        directory,
        camera,
        rows,
        lambda name, reduction: read_image(directory / "frames" / name, reduction),
    )


def format_frame_row(image_name: str, sample: TelemetrySample) -> str:
    """A line of `frames.csv` under `FRAMES_HEADER`, which reads back as exactly `sample`."""
    attitude = sample.attitude
    values = (
        sample.time_s,
        *(sample.gps or (None, None)),
        sample.height_m,
        *(attitude.roll_deg, attitude.pitch_deg, attitude.yaw_deg),
        sample.takeoff_amsl_m,
        *(sample.velocity_m_s or (None, None)),
        sample.hfov_deg,
    )
    return ",".join([image_name, *("" if v is None else repr(float(v)) for v in values)])


def _parse_pair(row: Row, first: str, second: str, *limits: float) -> tuple[float, float] | None:
    """Two columns that are given together or not at all, each within plus or minus its limit."""
    a, b = (
        row.parse_optional_number(column, -limit, limit)
        for column, limit in zip((first, second), limits, strict=True)
    )
    if (a is None) != (b is None):
        raise PilotageError(f"{row.location}: give both {first} and {second}, or neither")
    return None if a is None or b is None else (a, b)


def _parse_sample(row: Row) -> TelemetrySample:
    position = _parse_pair(row, "lat", "lon", 90, 180)
    attitude = Attitude(
        row.parse_optional_number("roll_deg", -360, 360) or 0.0,
        row.parse_number("pitch_deg", -180, 180),
        row.parse_number("yaw_deg", -720, 720),
    )
    return TelemetrySample(
        row.parse_number("time_s", -1e10, 1e10),
        row.parse_number("height_m", -2000, 10_000),
        attitude,
        make_gps_position(*position) if position else None,
        row.parse_optional_number("takeoff_amsl_m", -500, 9000),
        velocity_m_s=_parse_pair(row, "east_m_s", "north_m_s", 1000, 1000),
        hfov_deg=row.parse_optional_number("hfov_deg", 0.1, 360),
    )
