"""Seeded layouts with few buildings: forest and farmland."""

from itertools import pairwise

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.simulator.scene.layout import (
    Layout,
    Plot,
    complete_layout,
    divide_land,
    interpolate_plot,
    plant_trees,
)

_STAND_M, _FIELD_M = 140.0, 210.0
_FOREST_USES = {"forest": 0.8, "clearing": 0.1, "park": 0.08, "houses": 0.02}
_FARMLAND_USES = {"crop": 0.8, "park": 0.08, "wood": 0.06, "houses": 0.06}
_CANOPY_OVERLAP = 1.3  # total crown area over the area of a stand
_HEDGE_FRACTION = 0.25  # of the field boundaries


def _plant_stand(rng: np.random.Generator, plot: Plot) -> Array:
    """A closed canopy of one age class."""
    mean_radius_m = rng.uniform(3, 5)
    count = round(_CANOPY_OVERLAP * plot.area_m2 / (np.pi * mean_radius_m**2))
    positions = interpolate_plot(plot.corners, *rng.random((2, count)))
    radii_m = mean_radius_m * rng.uniform(0.7, 1.3, count)
    return np.column_stack([positions, radii_m, np.minimum(radii_m * rng.uniform(2.5, 4), 22)])


def _plant_hedges(rng: np.random.Generator, plot: Plot) -> Array:
    hedges = [np.empty((0, 4))]
    for start, end in pairwise(plot.corners[:3]):
        if rng.random() < _HEDGE_FRACTION:
            count = round(float(np.linalg.norm(end - start)) / 7)
            positions = start + rng.random((count, 1)) * (end - start)
            radii_m = rng.uniform(1.5, 5, count)
            hedges.append(np.column_stack([positions, radii_m, 2 * radii_m]))
    return np.vstack(hedges)


def plan_forest(seed: int, size_m: float, relief_m: float) -> Layout:
    """Stands of different ages, with clearings, a few tracks and an occasional cabin."""
    rng = np.random.default_rng([seed, 20])
    roads, plots = divide_land(rng, size_m, _STAND_M, _FOREST_USES, 0.2, (3, 5))
    return complete_layout(
        rng,
        size_m,
        relief_m,
        roads,
        plots,
        lambda plot: _plant_stand(rng, plot) if plot.use == "forest" else plant_trees(rng, plot),
    )


def plan_farmland(seed: int, size_m: float, relief_m: float) -> Layout:
    """Large fields whose crops differ between images, with hedges, lanes and farmsteads."""
    rng = np.random.default_rng([seed, 21])
    roads, plots = divide_land(rng, size_m, _FIELD_M, _FARMLAND_USES, 0.35, (3, 6))
    return complete_layout(
        rng,
        size_m,
        relief_m,
        roads,
        plots,
        lambda plot: _plant_hedges(rng, plot) if plot.use == "crop" else plant_trees(rng, plot),
    )
