"""What the renderer draws: terrain, a top-down texture, prisms and trees."""

from dataclasses import dataclass

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.geometry.raster import Raster


@dataclass(frozen=True)
class Prism:
    outline: Array  # (n, 2) east, north; not closed
    height_m: float  # above the ground at the middle of its structure


@dataclass(frozen=True)
class Structure:
    """A building: its main block first, then any taller parts that stand within it."""

    id: str
    name: str
    prisms: list[Prism]
    style: int  # seeds its roof and picks its facade

    @property
    def outline(self) -> Array:
        return self.prisms[0].outline

    @property
    def height_m(self) -> float:
        return max(prism.height_m for prism in self.prisms)


@dataclass(frozen=True)
class World:
    terrain: Raster  # metres above take-off
    top: Raster  # ground, roofs and crowns from straight above, lit and shadowed
    structures: list[Structure]
    trees: Array  # (n, 4) east, north, radius, height
    facades: list[Image]  # each tiles a wall every FACADE_M
    sun: Array  # east, north of the shadow of a one-metre pole


FACADE_M = 13.0
