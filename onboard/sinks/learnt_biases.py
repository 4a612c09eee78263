"""Keeps the self-calibration and the map's offset with the site, for the next flight."""

import hashlib
import logging
import math
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.formats.settings import CameraSettings
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.localization.snapshot import LearntBiases
from pilotage.onboard.result import GpsState
from pilotage.onboard.sinks.protocol import ResultSink, SinkContext
from pilotage.onboard.utils.atomic import replace_atomically

log = logging.getLogger(__name__)

_WRITE_INTERVAL_S = 30.0
_ADAPTER = TypeAdapter(LearntBiases)


def get_biases_path(site: Site, camera: Camera, settings: CameraSettings) -> Path:
    """The biases are relative to these settings, so a change of any of them starts afresh."""
    key = repr((camera, settings.mount, settings.delay_s)).encode()
    return site.state_directory / f"biases-{hashlib.sha256(key).hexdigest()[:12]}.json"


def read_biases(path: Path) -> LearntBiases | None:
    try:
        biases = _ADAPTER.validate_json(path.read_bytes())
        np.linalg.cholesky(biases.to_gaussian().covariance)
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        log.warning("%s is unreadable; the calibration is learnt afresh", path)
        return None
    return biases


class BiasWriter:
    def __init__(self, path: Path) -> None:
        self._path, self._due_s = path, math.inf

    def write(self, stamped: StampedResult) -> None:
        """Write after each interval in which GPS stayed good and the frames matched."""
        result, biases = stamped.result, stamped.snapshot and stamped.snapshot.biases
        if result.gps is not GpsState.GOOD or result.fix is None or not biases:
            self._due_s = math.inf
        elif result.time_s < self._due_s:
            self._due_s = min(self._due_s, result.time_s + _WRITE_INTERVAL_S)
        else:
            self._due_s = math.inf
            try:
                with replace_atomically(self._path) as staged:
                    staged.write_bytes(_ADAPTER.dump_json(biases))
            except OSError as error:  # a read-only site must still fly
                log.warning("%s is not saved: %s", self._path, error.strerror)

    def close(self) -> None:
        """Nothing is buffered."""


def create_sink(context: SinkContext) -> ResultSink:
    return BiasWriter(get_biases_path(context.site, context.camera, context.settings.camera))
