import numpy as np
import pytest

from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.geometry.raster import Grid, Raster
from pilotage.simulator.rendering.renderer import Renderer
from pilotage.simulator.scene import drape

CAMERA = Camera.from_hfov(101, 101, 60)


def render_from_above(world, east_m, north_m):
    pose = Pose(np.array([east_m, north_m, 100]), Attitude(0, -90, 0))
    return Renderer(world).render(CAMERA, pose)


def test_draped_imagery_keeps_its_roofs():
    imagery = np.full((200, 200, 3), 40, np.uint8)
    imagery[80:120, 80:120] = (0, 0, 255)
    outline = np.array([[80.0, 80], [120, 80], [120, 120], [80, 120]])
    rendered = render_from_above(
        drape.drape_outlines(imagery, 1.0, [outline], [imagery], seed=0), 0, 0
    )
    assert rendered.image[50, 50, 2] > 240 > 20 > rendered.image[50, 50, 0]
    assert 1 / rendered.inverse_depth[50, 50] < 95


@pytest.mark.parametrize("max_side_px", [10_000, 700])
def test_a_draped_map_keeps_its_positions_and_heights(monkeypatch, max_side_px):
    monkeypatch.setattr(drape, "MAX_DRAPED_SIDE_PX", max_side_px)
    imagery = Raster(Grid(-300, 300, 0.5), np.full((1200, 1200, 3), 40, np.uint8))
    imagery.values[990:1010, 1090:1110] = 255  # centred 250 m east and 200 m south
    slope = Raster(Grid(-500, 500, 10), np.tile(600 + np.arange(100.0), (100, 1)))
    world = drape.drape_map(imagery, slope, np.array([-400.2, -350, 350, 350.3]), np.zeros(2))

    rendered = render_from_above(world, 250, -200)
    assert np.argwhere(rendered.image[..., 0] > 200).mean(axis=0) == pytest.approx(
        [50, 50], abs=0.7
    )
    assert 1 / rendered.inverse_depth[50, 50] == pytest.approx(75, abs=0.1)
    assert max(world.top.values.shape) <= max_side_px
    assert render_from_above(world, -350, 0).image[45:55, 45:55].min() > 50  # beyond the map
