"""The capture worker: frames from a camera, a network stream or a file, stamped on arrival."""

import logging
import math
import os
import re
import time
from pathlib import Path

import av

from pilotage.onboard.arrays import Image
from pilotage.onboard.camera import sources
from pilotage.onboard.camera.csi import CsiSource
from pilotage.onboard.camera.frame import Frame
from pilotage.onboard.camera.freeze import FreezeGuard
from pilotage.onboard.daemon.worker import EndOfInput, FatalError
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.settings import CameraSettings
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.utils.latest_value import LatestValue

log = logging.getLogger(__name__)

_RETRY_INTERVAL_S = 0.3
_FROZEN_TIMEOUT_S = 3.0
_WORKING_WIDTH_PX = 1280


def compute_working_size(camera: Camera, min_width: int = 0) -> tuple[int, int]:
    """Frames are downscaled once, at capture, to what the pipeline needs or to `min_width`."""
    width = min(max(_WORKING_WIDTH_PX, min_width), camera.width)
    return width, round(camera.height * width / camera.width)


class CaptureWorker:
    """Reopens a camera or a stream indefinitely. Raises `EndOfInput` when a file ends."""

    def __init__(
        self,
        settings: CameraSettings,
        base_directory: Path,
        camera: Camera,
        size: tuple[int, int],
        frames: LatestValue[Frame],
    ) -> None:
        """A relative file path in `settings.source` starts at `base_directory`."""
        self._settings, self._camera, self._size, self._frames = settings, camera, size, frames
        source = settings.source
        csi = re.fullmatch(r"csi:(\d+)", source)
        self._csi = CsiSource(int(csi[1]), settings, camera) if csi else None
        self._is_file = not (csi or source.startswith(("/dev/", "gstreamer:")) or "://" in source)
        self._source = str(base_directory / os.path.expanduser(source)) if self._is_file else source
        self._name = re.sub(r"//\S*@|\?\S*|user-pw=\S*", "", self._source)  # without credentials
        if self._is_file and not Path(self._source).is_file():
            raise FatalError(f"{self._source}: no such video file")
        self._freeze_guard = FreezeGuard()
        self._images: sources.TimedImages | None = None
        self._pending: tuple[float, Image] | None = None
        self._last_change_s = math.inf
        self.last_error = ""

    def wait(self) -> None:
        try:
            self._images = self._images or self._open_source()
            self._pending = next(self._images)
        except StopIteration:
            if self._is_file:
                raise EndOfInput from None
            self._schedule_reopen("the stream ended")
        except PilotageError as error:
            if self._is_file or self._frames.value is None:  # the settings are wrong
                raise FatalError(str(error)) from None
            self._schedule_reopen(str(error))
        except (av.FFmpegError, OSError) as error:
            if self._is_file:
                message = f"{self._name} is not a readable video: {error.strerror}"
                raise FatalError(message) from None
            self._schedule_reopen(str(error.strerror))

    def step(self, _now_s: float) -> None:
        if self._pending is None:
            return
        (arrival_s, image), self._pending = self._pending, None
        self._last_change_s = min(self._last_change_s, arrival_s)
        if self._freeze_guard.is_new(image):
            number = self._frames.value.number + 1 if self._frames.value else 0
            self._frames.put(Frame(number, arrival_s - self._settings.delay_s, image))
            self._last_change_s, self.last_error = arrival_s, ""
        elif arrival_s - self._last_change_s > _FROZEN_TIMEOUT_S and not self._is_file:
            self._schedule_reopen("the image is frozen")

    def close(self) -> None:
        if self._images:
            self._images.close()
        self._images, self._last_change_s = None, math.inf

    def _schedule_reopen(self, error: str) -> None:
        if error != self.last_error:
            log.warning("camera %s: %s; retrying", self._name, error)
        self.last_error = error
        self.close()
        time.sleep(_RETRY_INTERVAL_S)

    def _open_source(self) -> sources.TimedImages:
        source, camera = self._source, self._camera
        if self._csi:
            return self._csi.read_images(self._size)
        if source.startswith("gstreamer:"):
            return sources.read_gstreamer(source.removeprefix("gstreamer:"), camera, self._size)
        if self._is_file:
            container = sources.open_file(source)
        elif source.startswith("/dev/"):
            container = sources.open_device(source, camera, self._settings.fps)
        else:
            container = sources.open_stream(source)
        return sources.read_container(container, self._name, camera, self._size, self._is_file)
