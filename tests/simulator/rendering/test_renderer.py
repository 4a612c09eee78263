import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.geometry.raster import Grid, Raster
from pilotage.simulator.rendering.culling import FrustumCuller
from pilotage.simulator.rendering.renderer import Renderer
from pilotage.simulator.scene.world import Prism, Structure, World

SQUARE = np.array([[-10.0, -10], [10, -10], [10, 10], [-10, 10]])
GREY = np.full((64, 64, 3), 128, np.uint8)


def create_renderer(*blocks):
    structures = [
        Structure(str(n), "", [Prism(SQUARE + offset, height)], 0)
        for n, (offset, height) in enumerate(blocks)
    ]
    terrain = Raster(Grid(-320, 320, 10), np.zeros((64, 64)))
    return Renderer(
        World(
            terrain,
            Raster(terrain.grid, GREY.copy()),
            structures,
            np.empty((0, 4)),
            [GREY],
            np.zeros(2),
        )
    )


@pytest.mark.parametrize("k1", [0, -0.2])
def test_boxes_are_exact_through_the_lens(k1):
    camera = Camera(400, 300, 300, 300, 199.5, 149.5, (k1, 0.03 * bool(k1), 0, 0, 0))
    renderer, pose = (
        create_renderer(((45, 20), 20)),
        Pose(np.array([0, -60, 100]), Attitude(5, -50, 0)),
    )
    (true_box,) = renderer.compute_boxes(renderer.render(camera, pose), camera, pose)
    corners = np.vstack([np.insert(SQUARE + np.array([45, 20]), 2, up, axis=1) for up in (0, 20)])
    pixels = camera.project(pose.to_optical(corners)) + 0.5
    assert true_box.box == pytest.approx([*pixels.min(axis=0), *pixels.max(axis=0)], abs=1.5)


def test_a_tall_building_hides_a_low_one_and_depth_is_true():
    camera, pose = Camera.from_hfov(201, 151, 60), Pose(np.array([0, -100, 20]), Attitude(0, 0, 0))
    renderer = create_renderer(((0, 40), 10), ((0, 0), 40))
    rendered = renderer.render(camera, pose)
    assert [true_box.structure for true_box in renderer.compute_boxes(rendered, camera, pose)] == [
        1
    ]
    assert 1 / rendered.inverse_depth[75, 100] == pytest.approx(90)


@given(st.floats(-60, 60), st.floats(-90, 10), st.floats(-180, 180), st.floats(1, 200))
def test_culling_keeps_every_triangle_with_a_corner_in_view(roll, pitch, yaw, height_m):
    rng, camera = np.random.default_rng(0), Camera.from_hfov(160, 90, 72)
    corners = rng.uniform([-300, -300, 0], [300, 300, 20], (500, 1, 3)) + rng.normal(
        0, 8, (500, 3, 3)
    )
    pose = Pose(np.array([0, 0, height_m]), Attitude(roll, pitch, yaw))
    to_pixels = camera.matrix @ pose.attitude.optical_to_world.T
    projection = np.column_stack([to_pixels, -to_pixels @ pose.position])
    selected = FrustumCuller(corners).select_triangles(projection, camera.width, camera.height)
    is_visible = camera.contains(camera.project(pose.to_optical(corners))).any(axis=1)
    assert set(np.flatnonzero(is_visible)) <= set(selected)
    assert len(selected) < len(corners)


def test_each_channel_of_a_texture_reaches_its_own_channel():
    world = create_renderer().world
    world.top.values[:] = colour = (20, 120, 220)
    pose = Pose(np.array([0, 0, 5]), Attitude(0, -90, 0))
    image = Renderer(world).render(Camera.from_hfov(16, 16, 60), pose).image
    assert image[8, 8].tolist() == pytest.approx(colour, abs=1)


def test_detail_is_fixed_to_the_ground_and_fades_with_distance():
    renderer, camera = (
        Renderer(create_renderer().world, has_detail=True),
        Camera.from_hfov(100, 100, 90),
    )

    def render_from(east_m, height_m):
        pose = Pose(np.array([east_m, 0, height_m]), Attitude(0, -90, 0))
        return renderer.render(camera, pose).image[..., 0].astype(float)

    assert render_from(0, 5).std() > 4 > 1 > render_from(0, 50).std()
    assert np.abs(render_from(0, 5)[:, 10:] - render_from(1, 5)[:, :-10]).mean() < 1
