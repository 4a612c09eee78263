"""The daemon's settings file. launch/pilotage.yaml explains each key."""

import ipaddress
import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from pilotage.onboard.formats.yaml_files import FilePath, StrictModel

MountKind = Literal["fixed", "stabilised", "gimbal", "servo_gimbal"]
_LaunchPoint = tuple[float, float, float | None]
_Degrees = Annotated[float, Field(ge=-180, le=180)]


def _validate_link_url(url: str) -> str:
    address = re.fullmatch(r"(udpin|udpout|udp|tcp):[\w.-]+:(\d+)", url)
    if not (0 < int(address[2]) < 65536 if address else url.startswith("/")):
        raise ValueError(
            "use a serial device's path, udpin:HOST:PORT, udpout:HOST:PORT or tcp:HOST:PORT"
        )
    return url


def _validate_unicast(host: str) -> str:
    address = ipaddress.IPv4Address(host)
    if address.is_multicast or address.is_unspecified or address.is_reserved:
        raise ValueError("give the ground station's own address")
    return host


def _validate_output_url(schemes: tuple[str, ...], url: str) -> str:
    parts = re.fullmatch(r"(\w+)://[\w.-]+:(\d+)", url, re.ASCII)
    if not (parts and parts[1] in schemes and 0 < int(parts[2]) < 65536):
        raise ValueError("use " + " or ".join(f"{scheme}://HOST:PORT" for scheme in schemes))
    return url


def _convert_index_to_device(source: object) -> object:
    """Accept a camera index, as OpenCV does."""
    return f"/dev/video{source}" if type(source) is int else source


def _normalize_mount_kind(kind: object) -> str:
    return str(kind).lower().replace("stabilized", "stabilised")


def _get_default_state_file() -> Path:
    """Under systemd the settings file's directory is read-only, and STATE_DIRECTORY is set."""
    return Path(os.environ.get("STATE_DIRECTORY", ""), "aiding-state.json")


def _parse_launch_point(value: Any) -> _LaunchPoint:
    """Accept a list, or the text `lat, lon` that a map puts on the clipboard."""
    items = value.split(",") if isinstance(value, str) else value
    with suppress(TypeError, ValueError):
        lat, lon, *rest = (float(item) for item in items if item is not None)
        if abs(lat) <= 90 and abs(lon) <= 180 and len(rest) <= 1:
            amsl_m = rest[0] if rest else None
            if amsl_m is None or -500 < amsl_m < 9000:
                return lat, lon, amsl_m
    raise ValueError(
        "give [latitude, longitude] in decimal degrees, and optionally metres above sea level"
    )


class Mount(StrictModel):
    kind: Annotated[MountKind, BeforeValidator(_normalize_mount_kind)] = "fixed"
    roll_deg: _Degrees = 0.0
    pitch_deg: _Degrees
    yaw_deg: _Degrees = 0.0


class CameraSettings(StrictModel):
    source: Annotated[str, Field(min_length=1), BeforeValidator(_convert_index_to_device)]
    calibration: FilePath
    mount: Mount
    delay_s: Annotated[float, Field(ge=0, le=2)] = 0.0
    gimbal_id: Annotated[int, Field(ge=1, le=255)] | None = None
    max_zoom: Annotated[float, Field(gt=1, le=100)] | None = None
    fps: Annotated[int, Field(ge=1, le=240)] | None = None
    sensor_mode: Annotated[int, Field(ge=0, le=255)] | None = None


class MavlinkSettings(StrictModel):
    url: Annotated[str, AfterValidator(_validate_link_url)]
    baud: Annotated[int, Field(ge=1200, le=4_000_000)] = 921_600
    system_id: Annotated[int, Field(ge=1, le=255)] | None = None
    component_id: Literal[100, 101, 102, 103, 104, 105, 191, 192, 193, 194] = 100
    fix_rate_hz: Annotated[float, Field(gt=0, le=30)] = 1.0
    budget_bytes_per_s: Annotated[int, Field(ge=300)] = 576
    signing_key_file: FilePath | None = None


class VideoSettings(StrictModel):
    host: Annotated[str, AfterValidator(_validate_unicast)] = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65534)] = 5600
    max_height: Annotated[int, Field(ge=180, le=2160)] = 720
    bitrate_kbps: Annotated[int, Field(ge=100, le=50_000)] = 3000
    encoder: Literal["auto", "x264"] = "auto"
    advertise: bool = True
    latency_s: Annotated[float, Field(ge=0, le=5)] = 0.3


class CotSettings(StrictModel):
    url: Annotated[str, AfterValidator(partial(_validate_output_url, ("udp", "tcp")))]
    callsign: Annotated[str, Field(min_length=1, max_length=40)] = "Pilotage"
    rate_hz: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    geoid_height_m: Annotated[float, Field(ge=-110, le=90)] | None = None


class MpegtsSettings(StrictModel):
    url: Annotated[str, AfterValidator(partial(_validate_output_url, ("udp",)))]
    overlay: bool = True
    max_height: Annotated[int, Field(ge=180, le=2160)] = 720
    max_fps: Annotated[float, Field(ge=1, le=60)] = 15.0
    bitrate_kbps: Annotated[int, Field(ge=100, le=50_000)] = 2000


class InferenceSettings(StrictModel):
    providers: tuple[Literal["tensorrt", "cuda", "cpu"], ...] = ("tensorrt", "cuda", "cpu")
    threads: Annotated[int, Field(ge=1, le=64)] | None = None
    weights: FilePath | None = None
    scoring: Literal["fused", "paper"] = "fused"
    keep_crops: bool = True


class AidingSettings(StrictModel):
    enabled: bool = False
    state_file: FilePath = Field(default_factory=_get_default_state_file, validate_default=True)
    launch_point: Annotated[_LaunchPoint, BeforeValidator(_parse_launch_point)] | None = None
    gimbal_pitch_deg: Annotated[float, Field(ge=-90, le=-20)] | None = None


class RecordingSettings(StrictModel):
    folder: FilePath
    quota_gb: Annotated[float, Field(gt=0)] = 20.0
    delete_oldest: bool = False
    fps: Annotated[float, Field(ge=0.01, le=60)] = 5.0
    only_armed: bool = True
    video: bool = False


class Settings(StrictModel):
    site: FilePath
    camera: CameraSettings
    mavlink: MavlinkSettings
    video: VideoSettings = VideoSettings()
    inference: InferenceSettings = InferenceSettings()
    aiding: AidingSettings | None = None
    recording: RecordingSettings | None = None
    cot: CotSettings | None = None
    mpegts: MpegtsSettings | None = None

    @field_validator("aiding")
    @classmethod
    def _require_system_id(
        cls, aiding: AidingSettings | None, info: ValidationInfo
    ) -> AidingSettings | None:
        link = info.data.get("mavlink")
        if aiding and aiding.enabled and link and link.system_id is None:
            raise ValueError("set mavlink.system_id too, so that no other vehicle can be steered")
        return aiding
