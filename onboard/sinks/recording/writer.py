"""Writes one flight directory, with its results."""

from contextlib import suppress
from pathlib import Path

import cv2

from pilotage.onboard.arrays import Image
from pilotage.onboard.formats.camera_file import write_camera
from pilotage.onboard.formats.flight import (
    FRAMES_HEADER,
    METADATA_FILE,
    FlightMetadata,
    format_frame_row,
)
from pilotage.onboard.formats.yaml_files import write_yaml
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.observation import Observation, TelemetrySample
from pilotage.onboard.result import Result
from pilotage.onboard.sinks.video.writer import VideoWriter
from pilotage.onboard.utils.atomic import sync_path

_JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 88]


class RecordingWriter:
    def __init__(self, directory: Path, camera: Camera, metadata: FlightMetadata) -> None:
        self.directory = directory
        self.size_bytes = 0
        self._frame_bytes = self._frame_count = 0
        self._video: VideoWriter | None = None
        self._pending_rows = [FRAMES_HEADER]
        (directory / "frames").mkdir()
        write_yaml(directory / METADATA_FILE, metadata)
        write_camera(directory / "camera.yaml", camera)
        self._unsynced = [directory / METADATA_FILE, directory / "camera.yaml", directory.parent]

    def add_observation(self, observation: Observation) -> None:
        """`observation.name` is the image's file name. With no image, only a row is written."""
        if observation.frame is not None:
            path = self.directory / "frames" / observation.name
            jpeg = cv2.imencode(".jpg", observation.frame, _JPEG_OPTIONS)[1]
            self._frame_bytes += path.write_bytes(jpeg.tobytes())
            self._frame_count += 1
            self._unsynced.append(path)
        self._pending_rows.append(format_frame_row(observation.name, observation.sensors))

    def add_frame(self, image: Image, sensors: TelemetrySample) -> str:
        """Add an observation under the next sequential name, and return that name."""
        name = f"f{self._frame_count:06d}.jpg"
        self.add_observation(Observation(name, image, sensors))
        return name

    def add_results(self, results: list[Result]) -> None:
        self._append_lines("results.jsonl", [result.to_json() for result in results])

    def add_video_frame(self, image: Image, time_s: float) -> None:
        size = image.shape[1], len(image)
        self._video = self._video or VideoWriter.open_file(self.directory / "video.mp4", size)
        self._video.write(image, time_s)

    def _append_lines(self, file_name: str, lines: list[str]) -> None:
        with (self.directory / file_name).open("a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)

    def sync(self) -> None:
        """Flush everything to the disk. Images go first, so that no row names a lost image."""
        for path in (*self._unsynced, self.directory / "frames"):
            sync_path(path)
        rows, self._pending_rows, self._unsynced = self._pending_rows, [], []
        self._append_lines("frames.csv", rows)
        files = [path for path in self.directory.iterdir() if path.is_file()]
        for path in (*files, self.directory):
            sync_path(path)
        self.size_bytes = self._frame_bytes + sum(path.stat().st_size for path in files)

    def close(self) -> None:
        if self._video:
            self._video.close()
        with suppress(OSError):  # a full disk has already been reported
            self.sync()
