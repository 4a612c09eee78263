"""One captured image."""

from dataclasses import dataclass

from pilotage.onboard.arrays import Image


@dataclass(frozen=True)
class Frame:
    number: int
    time_s: float  # of exposure, on the monotonic clock
    image: Image

    @property
    def name(self) -> str:
        """`Result.frame`, and the file name in a recording."""
        return f"f{self.number:06d}.jpg"
