"""Checks of the companion computer: networks, camera, disk and the route to the ground station."""

import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib.metadata import packages_distributions
from pathlib import Path

from pilotage.onboard.camera.capture import CaptureWorker, compute_working_size
from pilotage.onboard.camera.frame import Frame
from pilotage.onboard.daemon.doctor.finding import Finding
from pilotage.onboard.daemon.worker import EndOfInput
from pilotage.onboard.formats.settings import (
    CameraSettings,
    RecordingSettings,
    Settings,
    VideoSettings,
)
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.pipeline import Pipeline
from pilotage.onboard.sinks.recording.store import RecordingStore
from pilotage.onboard.utils.latest_value import LatestValue

_FIRST_FRAME_TIMEOUT_S, _MEASUREMENT_S = 6.0, 2.0
_MIN_FPS = 4.0
_LOW_SPACE_GB = 2.0


def check_networks(settings: Settings, site: Site, camera: Camera) -> Iterator[Finding]:
    """Loading them also refreshes the site's features and builds any TensorRT engines."""
    if len(set(distributions := packages_distributions().get("onnxruntime", []))) > 1:
        detail = f"{' and '.join(distributions)} overwrite each other"
        yield Finding("networks", detail, "uninstall both, then install one")
    announcements: list[str] = []
    runtime = Runtime.from_settings(settings.inference, announcements.append)
    Pipeline(site, camera, runtime)
    providers = sorted({backend.provider for backend in runtime.backends.values()})
    remedy = None
    if announcements:
        remedy = "the GPU provider failed: `pilotage benchmark` prints why"
    elif providers == ["cpu"] and Path("/etc/nv_tegra_release").exists():
        remedy = "install ONNX Runtime for this JetPack: see docs/install.md"
    yield Finding("networks", f"run on {', '.join(providers)}", remedy, is_fatal=False)


def check_lens(camera: Camera, settings: CameraSettings) -> Iterator[Finding]:
    detail = f"{camera.width}x{camera.height}, focal length {camera.fx:.0f} px"
    if any(camera.distortion):
        yield Finding("calibration", detail)
        return
    remedy = "unless the lens has none, run `pilotage calibrate lens`"
    yield Finding("calibration", f"{detail}, no distortion", remedy, is_fatal=False)
    if settings.source.startswith("csi:") and settings.sensor_mode is None:
        detail = "Argus may choose a mode that crops the sensor to less than the data sheet's view"
        remedy = (
            "set camera.sensor_mode to a mode that uses the whole sensor, or calibrate the lens"
        )
        yield Finding("sensor mode", detail, remedy, is_fatal=False)


def check_camera(
    settings: CameraSettings, base_directory: Path, camera: Camera
) -> Iterator[Finding]:
    frames: LatestValue[Frame] = LatestValue()
    capture = CaptureWorker(settings, base_directory, camera, compute_working_size(camera), frames)
    first, deadline_s = None, time.monotonic() + _FIRST_FRAME_TIMEOUT_S
    with closing(capture), suppress(EndOfInput):
        while time.monotonic() < deadline_s:
            capture.wait()
            capture.step(time.monotonic())
            if first is None and (first := frames.value):
                deadline_s = time.monotonic() + _MEASUREMENT_S
    if first is None or (last := frames.value) is None:
        remedy = "check camera.source, the cable and the video group; stop the service if it runs"
        yield Finding("camera", f"no image: {capture.last_error or 'it sends nothing'}", remedy)
        return
    fps = (last.number - first.number) / _MEASUREMENT_S
    remedy = "it is slow or frozen: try a smaller frame, more light or another port"
    yield Finding("camera", f"{fps:.0f} new frames a second", remedy if fps < _MIN_FPS else None)


def check_disk(recording: RecordingSettings | None) -> Iterator[Finding]:
    if recording is None:
        yield Finding("disk", "flights are not recorded")
        return
    store = RecordingStore(recording.folder, recording.quota_gb, False)
    available_gb = store.get_available_bytes() / 1e9
    tempfile.TemporaryFile(dir=recording.folder).close()  # raises without write permission
    is_low = available_gb < min(_LOW_SPACE_GB, recording.quota_gb / 2)
    remedy = f"move flights out of {recording.folder}, or raise recording.quota_gb"
    yield Finding(
        "disk",
        f"{max(available_gb, 0):.1f} GB left for flights",
        remedy if is_low and not recording.delete_oldest else None,
        is_fatal=False,
    )


def check_video(video: VideoSettings) -> Iterator[Finding]:
    """Only a refusal is conclusive: UDP is not acknowledged."""
    address = f"{video.host}:{video.port}"
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.settimeout(0.5)
            probe.connect((video.host, video.port))
            probe.send(b"")
            probe.recv(1)
        except TimeoutError:
            pass
        except OSError as error:
            remedy = "start the ground station, and set video.host to its own address"
            yield Finding("video", f"{address}: {error.strerror}", remedy, is_fatal=False)
            return
    yield Finding("video", f"{address} does not refuse it")
