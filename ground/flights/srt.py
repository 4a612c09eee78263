"""The subtitles in which DJI and Autel aircraft log a video's telemetry."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from pilotage.ground.flights.captures import CaptureRecord
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import read_text

MAX_CUE_COUNT = 500_000  # over two hours at 60 frames a second

_TIMING = re.compile(r"^[ \t]*(\d\d?):(\d\d):(\d\d)[,.](\d{1,3}) *--?>.*$", re.MULTILINE)
_NUMBER = r"([-+]?\d{1,9}(?:\.\d{1,20})?)"
# A number counts only if something follows it: the last one of a truncated file may lack digits.
_FIELD = re.compile(rf"\b([A-Za-z_]+)(?: ?: ?| ){_NUMBER}(?=[^\d.])")
_DJI_GPS = re.compile(rf"(?:GPS|RTK) ?\({_NUMBER}, ?{_NUMBER}, ?{_NUMBER}(M?)\)")
_AUTEL_GPS = re.compile(rf"GPS ?\(([EW]): ?{_NUMBER}, ?([NS]): ?{_NUMBER}, ?{_NUMBER} ?m\)")
_ANGLES = re.compile(rf"\b([FG])\.PRY ?\({_NUMBER}°?, ?{_NUMBER}°?, ?{_NUMBER}°?\)")
_NAMED_ANGLES = re.compile(r"\b(drone|gimbal) ?:([^\]\[\n]{0,100})", re.IGNORECASE)
_DECIMAL_FOCAL_LENGTH = re.compile(r"focal_len ?: ?\d+\.")


def _parse_fields(text: str) -> dict[str, float]:
    """The cue's numbers, under the names that DJI's current models use."""
    fields = {name.lower(): float(value) for name, value in _FIELD.findall(text)}
    if match := _DJI_GPS.search(text):
        # Longitude comes first, except on the models that give metres in place of satellites.
        lat, lon = map(float, match.group(1, 2) if match[4] else match.group(2, 1))
        fields |= {"latitude": lat, "longitude": lon}
    elif match := _AUTEL_GPS.search(text):
        fields["longitude"] = math.copysign(float(match[2]), -1 if match[1] == "W" else 1)
        fields["latitude"] = math.copysign(float(match[4]), -1 if match[3] == "S" else 1)
        fields["abs_alt"] = float(match[5])
    for part, *angles in _ANGLES.findall(text):
        for axis, angle in zip(("pitch", "roll", "yaw"), angles, strict=True):
            fields[f"{'gb' if part == 'G' else 'drone'}_{axis}"] = float(angle)
    for part, body in _NAMED_ANGLES.findall(text):
        for axis, angle in _FIELD.findall(body + "]"):
            fields[f"{part}_{axis}".lower()] = float(angle)
    return fields


def parse_cue(time_s: float, text: str) -> CaptureRecord:
    fields = _parse_fields(text)

    def get_first(*names: str) -> float:
        return next((fields[name] for name in names if name in fields), math.nan)

    # Older models log tenths of a millimetre, and ten-thousandths of the zoom.
    focal_35_mm = get_first("focal_len") / (1 if _DECIMAL_FOCAL_LENGTH.search(text) else 10)
    zoom = get_first("dzoom_ratio", "dzoom")
    return CaptureRecord(
        time_s,
        get_first("latitude"),
        get_first("longitude", "longtitude"),
        get_first("rel_alt", "h", "barometer", "hb"),
        get_first("abs_alt", "altitude"),
        get_first("gb_roll", "gimbal_roll"),
        get_first("gb_pitch", "gimbal_pitch"),
        get_first("gb_yaw", "gimbal_yaw"),
        get_first("drone_yaw"),
        focal_35_mm,
        zoom / 10_000 if zoom > 1000 else zoom,
    )


def parse_cues(source: Path, cues: Iterable[tuple[float, str]]) -> list[CaptureRecord]:
    """The records that hold a position or a height, in time order."""
    records = [parse_cue(*cue) for cue in cues]
    usable = [r for r in records if any(map(math.isfinite, (r.lat, r.height_m, r.altitude_m)))]
    if not records:
        raise PilotageError(
            f"{source} holds no timed subtitles: turn on video subtitles in the drone's app"
        )
    if not usable:
        raise PilotageError(
            f"{source} holds subtitles without a position or a height: write a frames.csv"
        )
    return sorted(usable, key=lambda record: record.time_s)


def read_srt(path: Path) -> list[CaptureRecord]:
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    if text.count(">") > 4 * MAX_CUE_COUNT or text.count("->") > MAX_CUE_COUNT:
        raise PilotageError(f"{path} is over the limit of {MAX_CUE_COUNT:,} cues")
    timings = list(_TIMING.finditer(text))
    ends = [timing.start() for timing in timings[1:]] + [len(text)]
    cues = (
        (3600 * int(t[1]) + 60 * int(t[2]) + float(f"{t[3]}.{t[4]}"), text[t.end() : end][:2000])
        for t, end in zip(timings, ends, strict=False)
    )
    return parse_cues(path, cues)
