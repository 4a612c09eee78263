"""A complete simulated town, and the imperfect files that a user would have of it."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from rasterio.transform import from_origin

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.geometry.raster import Raster
from pilotage.simulator.scene.countryside import plan_farmland, plan_forest
from pilotage.simulator.scene.ground import Ground
from pilotage.simulator.scene.layout import Layout, plan_town, remove_obstacles
from pilotage.simulator.scene.textures import Appearance, paint_facade, paint_ground, paint_standing
from pilotage.simulator.scene.world import World

FRAME = LocalFrame(LatLon(-35.363261, 149.165230))  # ArduPilot SITL's default home
TAKEOFF_AMSL_M = 584.0
LOW_FLIGHT_M = 50.0  # below it, hills and buildings reach the aircraft
_DEFAULT_RELIEF_M = 8.0

_CAMERA_M_PER_PX = 0.3
_MAP_M_PER_PX = 0.5


def limit_relief(min_height_m: float) -> float:
    """The `relief_m` whose hills stay below a flight at `min_height_m` above take-off."""
    return _DEFAULT_RELIEF_M if min_height_m >= LOW_FLIGHT_M else min_height_m / 8


@dataclass(frozen=True)
class Town:
    seed: int
    size_m: float = 1000.0
    relief_m: float = _DEFAULT_RELIEF_M
    frame: LocalFrame = FRAME
    clearing_m: float = 0.0  # nothing stands this near the take-off point
    ground: Ground = "town"
    flight_path: tuple[tuple[float, ...], ...] = ()  # east, north, up; nothing obstructs it
    map_offset_m: float | None = None  # by default, up to 6 m along each axis

    @cached_property
    def layout(self) -> Layout:
        plan_layout = {"forest": plan_forest, "farmland": plan_farmland}.get(self.ground, plan_town)
        layout = plan_layout(self.seed, self.size_m, self.relief_m)
        structures = [
            s
            for s in layout.structures
            if shapely.Polygon(s.outline).distance(shapely.Point(0, 0)) >= self.clearing_m
        ]
        trees = layout.trees[np.hypot(*layout.trees[:, :2].T) >= self.clearing_m]
        layout = replace(layout, structures=structures, trees=trees)
        return remove_obstacles(layout, np.array(self.flight_path)) if self.flight_path else layout

    def _create_rng(self, stream_index: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream_index])

    def _paint_texture(self, appearance: Appearance, m_per_px: float) -> Raster:
        canvas = paint_ground(self.layout, appearance, self.seed, m_per_px)
        paint_standing(canvas, self.layout, appearance)
        return canvas

    @cached_property
    def world(self) -> World:
        rng = self._create_rng(1)
        appearance = replace(Appearance.from_rng(rng), dryness=rng.uniform(0, 0.4))
        if self.ground == "snow":
            appearance = replace(appearance, dryness=1.0, snow=rng.uniform(0.85, 1))
        top = self._paint_texture(appearance, _CAMERA_M_PER_PX)
        facades = [paint_facade(rng) for _ in range(24)]
        layout = self.layout
        return World(layout.terrain, top, layout.structures, layout.trees, facades, appearance.sun)

    @cached_property
    def map_offset(self) -> Array:
        """How far the satellite map's georeference is from the truth."""
        offset = self._create_rng(2).uniform(-6, 6, 2)
        if self.map_offset_m is None:
            return offset
        return np.asarray(offset * self.map_offset_m / np.linalg.norm(offset))

    @cached_property
    def satellite(self) -> Raster:
        """The town in another season, light and year, from a slant; placed without the offset."""
        rng = self._create_rng(3)
        parallax = (rng.normal(0, 0.06), rng.normal(0, 0.06))
        appearance = replace(
            Appearance.from_rng(rng), dryness=rng.uniform(0.6, 1), missing=0.08, parallax=parallax
        )
        painted = self._paint_texture(appearance, _MAP_M_PER_PX)
        hazy = cv2.convertScaleAbs(painted.values, alpha=0.85, beta=12)
        return Raster(painted.grid, cv2.GaussianBlur(hazy, (0, 0), 0.8))

    def write_sources(self, directory: Path) -> None:
        """Write `map.tif`, `elevation.tif` and `buildings.geojson` (outlines as GNSS has them)."""
        directory.mkdir(parents=True, exist_ok=True)
        bands = self.satellite.values.transpose(2, 0, 1)[::-1]
        _write_geotiff(directory / "map.tif", self.satellite, bands, self.frame, self.map_offset)
        terrain = self.layout.terrain
        heights = terrain.values[None] + TAKEOFF_AMSL_M
        _write_geotiff(directory / "elevation.tif", terrain, heights, self.frame, np.zeros(2))
        features = [
            {
                "type": "Feature",
                "properties": {"id": s.id, "name": s.name, "height_m": round(s.height_m, 1)},
                "geometry": {
                    "type": "Polygon",
                    "coordinates": [
                        [self.frame.to_lat_lon(p)[::-1] for p in (*s.outline, s.outline[0])]
                    ],
                },
            }
            for s in self.layout.structures
        ]
        collection = {"type": "FeatureCollection", "features": features}
        (directory / "buildings.geojson").write_text(json.dumps(collection))


def _write_geotiff(
    path: Path, raster: Raster, bands: Array, frame: LocalFrame, offset: Array
) -> None:
    grid = raster.grid
    transform = from_origin(grid.west + offset[0], grid.north + offset[1], grid.step_m, grid.step_m)
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, frame.crs, transform, bands.dtype
    ) as file:
        file.write(bands)
