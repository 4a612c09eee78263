"""A generated site and a flight over it, made with flight-only libraries."""

from collections.abc import Iterator
from itertools import count, product
from pathlib import Path

import cv2
import numpy as np

from pilotage.onboard.arrays import Image
from pilotage.onboard.formats.site import Building, Site, create_site, open_site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.geometry.raster import Grid, get_cell_indices
from pilotage.onboard.observation import Observation, TelemetrySample

_MAP_PX, _M_PER_PX = 1024, 0.5
_GRID = Grid.from_centre(np.zeros(2), _MAP_PX, _M_PER_PX)
_LOT_PX, _LOTS_PER_BLOCK = 64, 3
_HEIGHT_M, _PITCH_DEG, _ORBIT_RADIUS_M, _SPEED_M_S = 100.0, -55.0, 90.0, 10.0
_FRAME_RATE_HZ = 30
_RAY_STRIDE_PX = 8


def _draw_terrain(rng: np.random.Generator) -> Image:
    image = np.full((_MAP_PX, _MAP_PX, 3), (75, 110, 95), np.float32)
    for cell_count in (16, 64, 256):
        noise = rng.normal(0, 9, (cell_count, cell_count)).astype(np.float32)
        image += cv2.resize(noise, (_MAP_PX, _MAP_PX), interpolation=cv2.INTER_CUBIC)[..., None]
    terrain = np.clip(image, 1, 255).astype(np.uint8)
    for column, row, radius in rng.integers((0, 0, 3), (_MAP_PX, _MAP_PX, 9), (1500, 3)).tolist():
        cv2.circle(terrain, (column, row), radius, (35, 65, 40), cv2.FILLED, cv2.LINE_AA)
    for offset in range(0, _MAP_PX, _LOT_PX * _LOTS_PER_BLOCK):
        terrain[offset : offset + 12] = terrain[:, offset : offset + 12] = 95
    return terrain


def create_benchmark_site(directory: Path) -> Site:
    """A flat town of 512 x 512 m, with a building on most lots."""
    rng = np.random.default_rng(0)
    image, buildings = _draw_terrain(rng), list[Building]()
    for lot in product(range(_MAP_PX // _LOT_PX), repeat=2):
        if rng.random() < 0.6:
            centre = (np.array(lot) + rng.uniform(0.45, 0.7, 2)) * _LOT_PX
            size = rng.uniform(18, 42, 2)
            corners = cv2.boxPoints((centre.tolist(), size.tolist(), rng.uniform(0, 90)))
            for offset_px, colour in ((3, [25] * 3), (0, rng.integers(110, 220, 3).tolist())):
                polygon = np.rint(corners + offset_px).astype(np.int32)
                cv2.fillConvexPoly(image, polygon, colour, cv2.LINE_AA)
            name = f"Building {len(buildings) + 1}"
            buildings.append(Building(name, name, _GRID.to_world(corners), 3.0))
    with create_site(directory, LocalFrame(LatLon(45.0, 10.0))) as draft:
        draft.add_raster("map", _GRID, image.shape, np.uint8).values[:] = image
        draft.add_buildings(buildings)
        draft.write_manifest()
    return open_site(directory)


def generate_observations(
    site: Site, camera: Camera, size: tuple[int, int]
) -> Iterator[Observation]:
    """An endless orbit of the map's centre at 30 frames/s, with frames of `size`."""
    assert site.map
    columns, rows = (length // _RAY_STRIDE_PX for length in size)
    pixel_size = camera.width / columns, camera.height / rows
    rays = camera.unproject(
        (get_cell_indices(columns, rows).reshape(-1, 2) + 0.5) * pixel_size - 0.5
    )
    for index in count():
        time_s = index / _FRAME_RATE_HZ
        angle = _SPEED_M_S * time_s / _ORBIT_RADIUS_M
        position = _ORBIT_RADIUS_M * np.array([np.sin(angle), np.cos(angle)])
        attitude = Attitude(0.0, _PITCH_DEG, float(np.degrees(angle) + 135) % 360)
        directions = rays @ attitude.optical_to_world.T
        ground = position + directions[:, :2] * _HEIGHT_M / np.maximum(-directions[:, 2:], 1e-3)
        cells = _GRID.to_cells(ground).reshape(rows, columns, 2).astype(np.float32)
        map_x, map_y = cv2.split(cv2.resize(cells, size))
        image = cv2.remap(site.map.values, map_x, map_y, cv2.INTER_LINEAR)
        sensors = TelemetrySample(time_s, _HEIGHT_M, attitude, site.frame.to_lat_lon(position))
        yield Observation(str(index), image, sensors)
