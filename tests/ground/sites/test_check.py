"""`pilotage site check` and `site show`, on a town whose eastern third is water."""

import shutil

import cv2
import numpy as np
import pytest
import rasterio
from click.testing import CliRunner
from site_inputs import FRAME, make_item, write_plan, write_raster

from pilotage.ground.sites.build import SiteSources, build_site
from pilotage.onboard.cli import main
from pilotage.onboard.inference.runtime import Runtime
from pilotage.simulator.scene.town import Town


@pytest.fixture(scope="module")
def directory(town, tmp_path_factory):
    """Holds the site, whose ground is 70 m higher north of 200 m, and two cameras."""
    directory = tmp_path_factory.mktemp("check")
    town.write_sources(directory)
    with rasterio.open(directory / "map.tif") as source:
        bands = source.read(out_shape=(3, 750, 750))
    bands[:, :, 475:] = np.reshape([30, 60, 80], (3, 1, 1))
    heights = np.full((1, 80, 80), 10, np.float32)
    heights[:, :20] = 80
    sources = SiteSources(
        (write_raster(directory / "shore.tif", bands),),
        elevations=(write_raster(directory / "dem.tif", heights, 10),),
    )
    build_site(directory / "site", sources, Runtime())
    for name, hfov_deg in (("wide", 72), ("narrow", 15)):
        (directory / f"{name}.yaml").write_text(f"width: 1280\nheight: 720\nhfov_deg: {hfov_deg}\n")
    return directory


def write_route(directory, points, altitude_m=100, frame=3):
    home, *positions = map(FRAME.to_lat_lon, points)
    items = [make_item(16, *position, altitude_m, frame=frame) for position in positions]
    return write_plan(directory / "m.plan", (*home, 10), [*items, make_item(21)])


def run_check(directory, points, camera="wide", pitch_deg=-90, **route_options):
    arguments = ["site", "check", directory / "site", "--camera", directory / f"{camera}.yaml"]
    arguments += ["--plan", write_route(directory, points, **route_options), "--pitch", pitch_deg]
    arguments += ["--out", directory / "check.png"]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == ("FAIL" in result.output)
    return result.output


OVER_TOWN = [(-200, -200), (-200, 100)]


def test_route_over_the_town_passes(directory):
    output = run_check(directory, OVER_TOWN)
    assert "300 m  100 m       map fix" in output
    assert "PASS" in output
    assert cv2.imread(str(directory / "check.png")).std() > 20


@pytest.mark.parametrize(
    ("points", "options", "expected"),
    [
        ([(-200, -200), (280, -200), (280, 100)], {}, ["featureless ground", "No height helps"]),
        (
            [(-200, 0), (-1200, 0)],
            {},
            ["odometry only for 1", "(off the map", "LEAVES the map after 1"],
        ),
        (OVER_TOWN, {"pitch_deg": 0, "camera": "narrow"}, ["pitch the camera further down"]),
        ([(-200, 0), (-200, 330)], {"altitude_m": 60}, ["BELOW THE TERRAIN"]),
    ],
)
def test_leg_without_a_position_fails(directory, points, options, expected):
    output = run_check(directory, points, **options)
    assert all(text in output for text in ["no position", "FAIL", *expected]), output


@pytest.mark.parametrize("options", [{"altitude_m": 15}, {"altitude_m": 60, "camera": "narrow"}])
def test_suggested_altitude_passes(directory, options):
    output = run_check(directory, OVER_TOWN, **options)
    assert "too low for this camera" in output
    altitude_m = float(output.partition("Fly at ")[2].split()[0])
    assert "PASS" in run_check(directory, OVER_TOWN, **options | {"altitude_m": altitude_m})


def test_forest_needs_more_height_than_a_town(directory, tmp_path):
    Town(seed=303, size_m=500, ground="forest").write_sources(tmp_path)
    with rasterio.open(tmp_path / "map.tif") as source:
        path = write_raster(tmp_path / "forest.tif", source.read(out_shape=(3, 500, 500)))
    build_site(tmp_path / "site", SiteSources((path,)), Runtime())
    shutil.copy(directory / "wide.yaml", tmp_path)
    route = [(-100, -100), (-100, 100)]
    assert "PASS" in run_check(directory, route, altitude_m=55)
    assert "weak imagery" in run_check(tmp_path, route, altitude_m=55)


def test_terrain_following_keeps_the_height(directory):
    assert "100 m       map fix" in run_check(directory, [(-200, 0), (-200, 300)], frame=10)


def test_show_marks_water_and_checks_the_height(run_command, directory):
    plan = write_route(directory, OVER_TOWN, altitude_m=15)
    output = run_command(
        "site", "show", directory / "site", "--plan", plan, "--out", directory / "s.png"
    )
    weak_percent = int(output.partition("weak on ")[2].partition("%")[0])
    assert 30 <= weak_percent <= 50
    assert "FAIL" in output
