"""GStreamer as a child process, which can be killed when a Jetson's camera or encoder hangs."""

import errno
import os
import select
import shlex
import subprocess
import tempfile
import time
from typing import IO

import numpy as np

from pilotage.onboard.arrays import Array

_START_TIMEOUT_S, _STALL_TIMEOUT_S = 8.0, 2.0
_MAX_LOG_BYTES = 65_536


class GstreamerError(OSError):
    def __init__(self, stdout: str, stderr: str) -> None:
        first_line = stderr.strip().partition("\n")[0]
        super().__init__(errno.EIO, f"GStreamer stopped: {first_line or 'no data'}")
        self.stdout = stdout


def _read_log(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), _MAX_LOG_BYTES, 0).decode(errors="replace")


class GstreamerProcess:
    """A pipeline that reads bytes with `fdsrc`, or writes them with `fdsink fd={out}`.

    Standard output cannot carry images, since NVIDIA's elements print to it.
    """

    def __init__(self, pipeline: str) -> None:
        self._stdout, self._stderr = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self._read_fd, child_fd = os.pipe()
        try:
            self._process = subprocess.Popen(
                ["gst-launch-1.0", "-q", *shlex.split(pipeline.replace("{out}", str(child_fd)))],
                stdin=subprocess.PIPE,
                stdout=self._stdout,
                stderr=self._stderr,
                pass_fds=[child_fd],
            )
        except (FileNotFoundError, ValueError) as error:
            self._close_files()
            raise OSError(errno.ENOENT, f"GStreamer did not start: {error}") from None
        finally:
            os.close(child_fd)
        assert self._process.stdin
        self._write_fd = self._process.stdin.fileno()
        os.set_blocking(self._write_fd, False)
        self._start_deadline_s = time.monotonic() + _START_TIMEOUT_S

    def _get_timeout_s(self) -> float:
        return max(self._start_deadline_s - time.monotonic(), _STALL_TIMEOUT_S)

    def _make_error(self) -> GstreamerError:
        return GstreamerError(_read_log(self._stdout), _read_log(self._stderr))

    def read(self, shape: tuple[int, ...]) -> Array:
        array = np.empty(shape, np.uint8)
        remainder = array.reshape(-1).data
        while len(remainder):
            is_ready = select.select([self._read_fd], [], [], self._get_timeout_s())[0]
            if not (byte_count := os.readv(self._read_fd, [remainder]) if is_ready else 0):
                raise self._make_error()
            remainder = remainder[byte_count:]
        return array

    def write(self, array: Array) -> None:
        remainder = array.reshape(-1).data
        while len(remainder):
            if (
                self._process.poll() is not None
                or not select.select([], [self._write_fd], [], self._get_timeout_s())[1]
            ):
                raise self._make_error()
            remainder = remainder[os.write(self._write_fd, remainder) :]

    def wait_for_success(self) -> bool:
        try:
            return self._process.wait(_START_TIMEOUT_S) == 0
        except subprocess.TimeoutExpired:
            return False

    def _close_files(self) -> None:
        os.close(self._read_fd)
        self._stdout.close()
        self._stderr.close()

    def close(self) -> None:
        with self._process:
            self._process.kill()
            self._close_files()
