"""A drone photo's EXIF, XMP and maker note."""

import math
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import PIL.Image
from PIL import ExifTags

from pilotage.ground.flights.captures import CaptureRecord
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.geometry.pose import Attitude, wrap_deg

_TAG, _GPS = ExifTags.Base, ExifTags.GPS
# Makers write XMP that is often not well-formed XML, with a property as attribute or element.
_XMP_NUMBER = re.compile(
    r"""(?<![\w-])([\w-]+:\w+) ?(?:= ?["']|>)\s*"""
    r"([-+]?\d{1,12}(?:\.\d+)?(?:[eE][-+]?\d\d?)?)(?:/(\d{1,12}))?"
)
_SKYDIO_ORIENTATION = re.compile(
    r"<drone-skydio:CameraOrientationNED\b.{0,1000}?(?:/>|</drone-skydio:CameraOrientationNED>)",
    re.DOTALL,
)
_ANGLE_PROPERTIES = (
    "drone-dji:Gimbal{}Degree",
    "drone:Gimbal{}Degree",  # Autel
    "drone-parrot:Camera{}Degree",
    "CameraOrientationNED:{}",
)
_HEIGHT_PROPERTIES = (
    "drone-dji:RelativeAltitude",
    "drone:RelativeAltitude",
    "Camera:AboveGroundAltitude",
)
_AXES = ("Roll", "Pitch", "Yaw")
_MAKER_ENTRY = struct.Struct("<HHIf")
_MAKER_FLOAT_TYPE = 11
_MAKER_TAGS = {
    7: "drone-dji:FlightYawDegree",
    9: "drone-dji:GimbalPitchDegree",
    10: "drone-dji:GimbalYawDegree",
    11: "drone-dji:GimbalRollDegree",
}
_QUARTER_TURNS = {3: 2, 4: 2, 5: 1, 6: -1, 7: -1, 8: 1}  # anticlockwise, for display
_LENS_SUFFIX = re.compile(r"(?<=\d)_([A-Z]|IR|MS_[A-Z]+)(?:_|$)")
_NON_COLOUR_NAME = re.compile(r"^IRX_|(?<=\d)_(T|IR|MS_[A-Z]+)(_|$)")
_NON_COLOUR_XMP = re.compile(r"InfraredCamera|Camera:BandName|FLIR:")
_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}


@dataclass(frozen=True)
class PhotoMetadata:
    path: Path
    record: CaptureRecord  # its time is local, and its angles are those of the displayed image
    size: tuple[int, int]  # as displayed
    quarter_turns: int  # from the stored pixels to the displayed ones
    camera_name: str  # differs between the cameras of one aircraft
    is_colour: bool
    utc_offset_s: float | None


def read_photo_metadata(path: Path) -> PhotoMetadata:
    try:
        with PIL.Image.open(path) as image:
            return _parse_image(path, image)
    except (PIL.UnidentifiedImageError, PIL.Image.DecompressionBombError):
        raise PilotageError(f"{path} is not a readable image") from None
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError, SyntaxError):
        raise PilotageError(
            f"{path} has no usable EXIF: use the camera's original photos, or write a frames.csv"
        ) from None


def _parse_image(path: Path, image: PIL.Image.Image) -> PhotoMetadata:
    exif, xmp = image.getexif(), image.info.get("xmp", b"").decode("latin-1")
    tags, maker = exif.get_ifd(ExifTags.IFD.Exif), str(exif.get(_TAG.Make))
    is_dji = maker.startswith(("DJI", "Hasselblad"))
    properties = _parse_maker_note(tags.get(_TAG.MakerNote, b"")) if is_dji else {}
    properties |= parse_xmp_numbers(xmp)
    roll_deg, pitch_deg, yaw_deg = _get_camera_angles(properties)
    quarter_turns = _QUARTER_TURNS.get(exif.get(_TAG.Orientation, 1), 0)
    # A roll that matches the orientation tag describes the stored pixels, not the displayed ones.
    if math.isfinite(roll_deg) and round(roll_deg / 90) % 2 == quarter_turns % 2 == 1:
        roll_deg -= 90 * round(roll_deg / 90)
    elif quarter_turns == 2 and abs(wrap_deg(roll_deg)) > 135:
        roll_deg = wrap_deg(roll_deg + 180)
    local_time = datetime.strptime(tags[_TAG.DateTimeOriginal].strip("\0 "), "%Y:%m:%d %H:%M:%S")
    subseconds = re.sub(r"\D", "", str(tags.get(_TAG.SubsecTimeOriginal, "")))
    # Apple's 35 mm equivalent includes the digital zoom.
    digital_zoom = 1.0 if maker == "Apple" else float(tags.get(_TAG.DigitalZoomRatio, 1))
    lat, lon, altitude_m = _parse_gps(exif.get_ifd(ExifTags.IFD.GPSInfo))
    record = CaptureRecord(
        (local_time - datetime(1970, 1, 1)).total_seconds() + float(f"0.{subseconds}"),
        lat,
        lon,
        _get_first(properties, *_HEIGHT_PROPERTIES),
        altitude_m,
        roll_deg,
        pitch_deg,
        yaw_deg,
        _get_first(properties, "drone-dji:FlightYawDegree", "drone:FlightYawDegree"),
        _get_focal_35_mm(tags, image.size),
        digital_zoom,
    )
    name, offset = path.stem.upper(), str(tags.get(_TAG.OffsetTimeOriginal))
    utc_offset = re.match(r"([-+])(\d\d):(\d\d)", offset)
    return PhotoMetadata(
        path,
        record,
        (image.height, image.width) if quarter_turns % 2 else image.size,
        quarter_turns,
        f"{exif.get(_TAG.Model)} {_LENS_SUFFIX.findall(name)[:1]}",
        image.mode in ("RGB", "RGBA")
        and not (_NON_COLOUR_NAME.search(name) or _NON_COLOUR_XMP.search(xmp)),
        float(f"{utc_offset[1]}{3600 * int(utc_offset[2]) + 60 * int(utc_offset[3])}")
        if utc_offset
        else None,
    )


def parse_xmp_numbers(xmp: str) -> dict[str, float]:
    """Numeric properties by their prefixed name."""
    # Skydio gives the names Roll, Pitch and Yaw to the members of several structures.
    xmp += "".join(_SKYDIO_ORIENTATION.findall(xmp)).replace("drone-skydio", "CameraOrientationNED")
    return {
        name: float(numerator) / (int(denominator or 1) or math.nan)
        for name, numerator, denominator in _XMP_NUMBER.findall(xmp)
    }


def _get_first(properties: Mapping[str, float], *names: str) -> float:
    return next((properties[name] for name in names if name in properties), math.nan)


def _get_camera_angles(properties: Mapping[str, float]) -> tuple[float, ...]:
    for pattern in _ANGLE_PROPERTIES:
        if pattern.format("Pitch") in properties:
            return tuple(properties.get(pattern.format(axis), math.nan) for axis in _AXES)
    # Pix4D's schema, which Autel, senseFly and others write, is level for a camera that looks down.
    roll_deg, pitch_deg, yaw_deg = (properties.get(f"Camera:{axis}", math.nan) for axis in _AXES)
    if math.isnan(roll_deg + pitch_deg + yaw_deg):
        return math.nan, pitch_deg - 90, yaw_deg
    attitude = Attitude(roll_deg, pitch_deg, yaw_deg).compose(Attitude(0, -90, 0))
    return attitude.roll_deg, attitude.pitch_deg, attitude.yaw_deg


def _get_focal_35_mm(tags: Mapping[int, Any], size: tuple[int, int]) -> float:
    if focal_35_mm := tags.get(_TAG.FocalLengthIn35mmFilm):
        return float(focal_35_mm)
    # The resolution is for the size in the EXIF, which a resized photo no longer has.
    unit_mm = _MM_PER_RESOLUTION_UNIT.get(tags.get(_TAG.FocalPlaneResolutionUnit, 2), math.nan)
    pixel_mm = unit_mm / (float(tags.get(_TAG.FocalPlaneXResolution, 0)) or math.nan)
    width, height = tags.get(_TAG.ExifImageWidth, size[0]), tags.get(_TAG.ExifImageHeight, size[1])
    diagonal_ratio = math.hypot(36, 24) / (pixel_mm * math.hypot(width, height))
    return float(tags.get(_TAG.FocalLength, math.nan)) * diagonal_ratio


def _parse_gps(gps: Mapping[int, Any]) -> tuple[float, float, float]:
    def parse_degrees(tag: int, negative_reference: str) -> float:
        if tag not in gps:
            return math.nan
        degrees, minutes, seconds = map(float, gps[tag])
        sign = -1 if str(gps.get(tag - 1)).upper().startswith(negative_reference) else 1
        return sign * (degrees + minutes / 60 + seconds / 3600)

    altitude_sign = -1 if gps.get(_GPS.GPSAltitudeRef) in (1, b"\1") else 1
    return (
        parse_degrees(_GPS.GPSLatitude, "S"),
        parse_degrees(_GPS.GPSLongitude, "W"),
        altitude_sign * float(gps.get(_GPS.GPSAltitude, math.nan)),
    )


def _parse_maker_note(note: bytes) -> dict[str, float]:
    """DJI's angles survive here when a program that resized the photo dropped its XMP."""
    count = min(int.from_bytes(note[:2], "little"), (len(note) - 2) // _MAKER_ENTRY.size)
    entries = (_MAKER_ENTRY.unpack_from(note, 2 + n * _MAKER_ENTRY.size) for n in range(count))
    return {
        _MAKER_TAGS[tag]: value
        for tag, value_type, _, value in entries
        if tag in _MAKER_TAGS and value_type == _MAKER_FLOAT_TYPE and abs(value) <= 360
    }
