"""Saves crops of confidently named buildings to the site, as references for later flights."""

from typing import TYPE_CHECKING

from pilotage.onboard.daemon.mailbox import StampedResult
from pilotage.onboard.sinks.protocol import ResultSink, SinkContext

if TYPE_CHECKING:
    from pilotage.onboard.identification.crops import CropCollector

_LANDED_HEIGHT_M = 2.0


class ReferenceCropSink:
    """It saves only on the ground, so that a restart in flight finds the site's cache valid."""

    def __init__(self, collector: "CropCollector") -> None:
        self._collector = collector

    def write(self, stamped: StampedResult, /) -> None:
        if abs(stamped.sensors.height_m) < _LANDED_HEIGHT_M:
            self._collector.save_crops()
        elif stamped.image is not None:
            self._collector.add_result(stamped.result, stamped.image)

    def close(self) -> None:
        """Crops of a flight that has not landed are dropped."""


def create_sink(context: SinkContext) -> ResultSink | None:
    inference = context.settings.inference
    if not inference.keep_crops or inference.scoring == "paper":
        return None
    from pilotage.onboard.identification.crops import CropCollector

    return ReferenceCropSink(CropCollector(context.site, context.camera))
