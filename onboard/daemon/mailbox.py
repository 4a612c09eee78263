"""What the inference worker publishes to the workers that report it."""

from dataclasses import dataclass, field, replace

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.localization.snapshot import LocalizerSnapshot
from pilotage.onboard.observation import TelemetrySample
from pilotage.onboard.result import NoFixReason, Result
from pilotage.onboard.utils.bounded_queue import BoundedQueue
from pilotage.onboard.utils.latest_value import LatestValue
from pilotage.onboard.utils.text_enum import TextEnum

FRESH_S = 1.0


class InferenceStatus(TextEnum):
    """Why there is no current result. The values are shown to the operator."""

    STARTING = "starting"
    SEARCHING = "searching"
    FAILED = "inference failed; restarting"
    HUNG = "inference is stuck"


@dataclass(frozen=True)
class StampedResult:
    result: Result
    sensors: TelemetrySample
    snapshot: LocalizerSnapshot | None = None
    blocking_reason: NoFixReason | None = None  # set if no height would give a fix
    delay_s: float = 0.0  # from exposure until the frame reached the daemon
    image: Image | None = field(default=None, repr=False, compare=False)  # shared: read only
    pad_offset: Array | None = field(default=None, compare=False)  # east, north; for aiding

    def is_fresh(self, now_s: float) -> bool:
        """Whether the frame arrived within `FRESH_S`. An older result is never sent or shown."""
        return now_s - self.result.time_s - self.delay_s <= FRESH_S


class ResultMailbox(LatestValue[StampedResult | TextEnum]):
    """The newest result, or the status that explains why there is none."""

    def __init__(self) -> None:
        super().__init__()
        self.last_result: StampedResult | None = None
        self._keeps_images: dict[BoundedQueue[StampedResult], bool] = {}

    def subscribe(self, capacity: int, keeps_images: bool = True) -> BoundedQueue[StampedResult]:
        """Return a queue that receives every later result."""
        queue = BoundedQueue[StampedResult](capacity)
        self._keeps_images[queue] = keeps_images
        return queue

    def unsubscribe(self, queue: BoundedQueue[StampedResult]) -> None:
        del self._keeps_images[queue]

    def put(self, value: StampedResult | TextEnum) -> None:
        if isinstance(value, StampedResult):
            if self.last_result and value.result.time_s < self.last_result.result.time_s:
                return  # from a hung worker that has been replaced
            self.last_result = value
            for queue, keeps_images in self._keeps_images.copy().items():
                queue.put(value if keeps_images else replace(value, image=None))
        super().put(value)
