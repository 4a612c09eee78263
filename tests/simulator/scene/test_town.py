import zlib
from typing import get_args

import numpy as np
import pytest
import shapely

from pilotage.onboard.formats.flight import read_flight
from pilotage.simulator.aircraft import FlightPlan, clear_route
from pilotage.simulator.scene.ground import Ground
from pilotage.simulator.scene.town import Town


def compute_canopy_fraction(town):
    crowns = shapely.buffer(shapely.points(town.layout.trees[:, :2]), town.layout.trees[:, 2])
    points = shapely.points(np.random.default_rng(0).uniform(-0.5, 0.5, (500, 2)) * town.size_m)
    return len(set(shapely.STRtree(crowns).query(points, "intersects")[0])) / len(points)


@pytest.mark.parametrize("ground", get_args(Ground))
def test_a_seed_fixes_the_town_and_its_map_has_another_appearance(ground):
    first, repeated, other = (Town(seed, 250, ground=ground) for seed in (1, 1, 2))
    assert np.array_equal(first.satellite.values, repeated.satellite.values)
    assert not np.array_equal(first.satellite.values, other.satellite.values)
    colours = [raster.values.mean(axis=(0, 1)) for raster in (first.world.top, first.satellite)]
    assert np.abs(np.subtract(*colours)).max() > 5


def test_a_released_seed_keeps_its_layout():
    layout = Town(7, 750).layout
    assert (len(layout.structures), len(layout.trees)) == (107, 1098)
    assert zlib.crc32(" ".join(s.name for s in layout.structures).encode()) == 4163889468


def test_each_ground_has_its_own_cover():
    town, forest, farmland, snow = (Town(3, 600, ground=ground) for ground in get_args(Ground))
    assert compute_canopy_fraction(forest) > 0.45 > 0.1 > compute_canopy_fraction(farmland)
    assert len(farmland.layout.structures) < len(town.layout.structures) / 2
    assert np.median(snow.world.top.values) > 190 > 150 > np.median(snow.satellite.values)


def test_only_obstacles_on_the_flight_path_are_removed():
    original = Town(7, 500, relief_m=0)
    tallest = max(original.layout.structures, key=lambda structure: structure.height_m)
    end = tuple(tallest.outline.mean(axis=0))

    def find_tallest_near_path(town):
        path = shapely.LineString([(0, 0), end])
        structures = town.layout.structures
        nearby = [s for s in structures if shapely.Polygon(s.outline).distance(path) < 10]
        return max((s.height_m for s in nearby), default=0)

    low, high = (
        Town(7, 500, relief_m=0, flight_path=((0, 0, height_m), (*end, height_m)))
        for height_m in (15, tallest.height_m + 10)
    )
    assert find_tallest_near_path(original) > 15 > 11 >= find_tallest_near_path(low)
    assert len(high.layout.structures) == len(original.layout.structures)


def test_render_writes_a_low_flight_over_the_chosen_ground(run_command, tmp_path):
    run_command("render", tmp_path, "--ground", "farmland", "--height", 15, "--seconds", 1)
    heights_m = [observation.sensors.height_m for observation in read_flight(tmp_path)]
    assert heights_m == pytest.approx([15, 15], abs=3)
    assert (tmp_path / "buildings.geojson").read_text().count('"Feature"') < 60


def test_a_low_route_clears_the_terrain():
    plan = FlightPlan(20, speed_m_s=8)
    town = clear_route(Town(412, 750), plan, 120)
    path = np.array(town.flight_path)
    assert (path[:, 2] - town.layout.terrain.interpolate(path[:, :2])).min() > 8
    assert (path[:, 2] - Town(412, 750).layout.terrain.interpolate(path[:, :2])).min() < 0
