"""A Jetson CSI camera, through NVIDIA's Argus service."""

import logging
import os
import re
from pathlib import Path
from typing import NamedTuple

from pilotage.onboard.camera.gstreamer import GstreamerError
from pilotage.onboard.camera.sources import TimedImages, read_gstreamer
from pilotage.onboard.formats.settings import CameraSettings
from pilotage.onboard.geometry.camera import Camera

log = logging.getLogger(__name__)

_ARGUS_DEFAULT_FPS = 30
_FAILURES_PER_ARGUS_RESTART = 2
_ARGUS_RESTART_FILE = "restart-argus"  # launch/pilotage-argus.path watches it


class SensorMode(NamedTuple):
    width: int
    height: int
    max_fps: int


def parse_sensor_modes(argus_output: str) -> list[SensorMode]:
    """The modes that `nvarguscamerasrc` prints when it starts, in `sensor-mode` order."""
    rows = re.findall(r"GST_ARGUS: (\d+) x (\d+) FR = (\d+[.,]\d+) fps", argus_output)
    return [SensorMode(int(w), int(h), round(float(fps.replace(",", ".")))) for w, h, fps in rows]


class CsiSource:
    def __init__(self, sensor_id: int, settings: CameraSettings, camera: Camera) -> None:
        self._sensor_id, self._camera = sensor_id, camera
        self._mode_index, self._fps = settings.sensor_mode, settings.fps or _ARGUS_DEFAULT_FPS
        self._failure_count = 0

    @property
    def pipeline(self) -> str:
        mode = "" if self._mode_index is None else f" sensor-mode={self._mode_index}"
        caps = f"width={self._camera.width},height={self._camera.height},framerate={self._fps}/1"
        return (
            f"nvarguscamerasrc sensor-id={self._sensor_id}{mode} "
            f"! 'video/x-raw(memory:NVMM),{caps}' ! nvvidconv"
        )

    def read_images(self, size: tuple[int, int]) -> TimedImages:
        try:
            for timed_image in read_gstreamer(self.pipeline, self._camera, size):
                self._failure_count = 0
                yield timed_image
        except GstreamerError as error:
            if not self._limit_frame_rate(parse_sensor_modes(error.stdout)):
                self._failure_count += 1
                if self._failure_count % _FAILURES_PER_ARGUS_RESTART == 0:
                    _request_argus_restart()
            raise

    def _limit_frame_rate(self, modes: list[SensorMode]) -> bool:
        """Argus refuses a rate above its mode's. Return whether the rate had to be lowered."""
        usable = [
            mode
            for index, mode in enumerate(modes)
            if index == self._mode_index
            or (
                self._mode_index is None
                and mode.width >= self._camera.width
                and mode.height >= self._camera.height
            )
        ]
        fastest = max(usable, key=lambda mode: mode.max_fps, default=None)
        if fastest is None or fastest.max_fps >= self._fps:
            return False
        self._mode_index, self._fps = modes.index(fastest), fastest.max_fps
        log.info("using sensor_mode=%d at fps=%d", self._mode_index, self._fps)
        return True


def _request_argus_restart() -> None:
    """A hung Argus service survives its clients, and only root can restart it."""
    if runtime_directory := os.environ.get("RUNTIME_DIRECTORY"):
        Path(runtime_directory, _ARGUS_RESTART_FILE).touch()
