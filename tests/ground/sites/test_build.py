"""`pilotage site build` as a whole."""

import shutil

import cv2
import numpy as np
import pytest
from site_inputs import MARKER, assert_marker_position, write_marker_map

from pilotage.onboard.formats.site import open_site


@pytest.fixture
def source_options(tmp_path):
    (tmp_path / "b.csv").write_text(f"id,name,lat,lon\na,Hall,{MARKER.lat},{MARKER.lon}\n")
    return "--map", write_marker_map(tmp_path / "map.tif"), "--buildings", tmp_path / "b.csv"


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_failed_build_changes_nothing(run_command, run_failing_command, source_options, tmp_path):
    command = "site", "build", tmp_path / "site", *source_options
    assert "© Survey" in run_command(*command, "--credit", "© Survey")
    site = open_site(tmp_path / "site")
    assert_marker_position(site.map, site.frame)
    cv2.imwrite(str(tmp_path / "plain.png"), np.ones((50, 50), np.uint8))
    expected = read_tree(tmp_path)
    assert "plain.png has no georeference" in run_failing_command(
        *command, "--elevation", tmp_path / "plain.png"
    )
    assert read_tree(tmp_path) == expected


def test_other_files_are_never_replaced(run_command, run_failing_command, source_options, tmp_path):
    run_command("site", "build", site := tmp_path / "site", *source_options)
    assert "is inside" in run_failing_command(
        "site", "build", site, "--buildings", site / "buildings.json"
    )
    (site / "photos" / "a").mkdir(parents=True)
    assert "holds photos/a" in run_failing_command("site", "build", site, *source_options)
    assert "a directory of its own" in run_failing_command(
        "site", "build", tmp_path, *source_options
    )
    assert (tmp_path / "map.tif").exists()


def test_bad_sources_name_the_cause(run_failing_command, source_options, tmp_path):
    command = "site", "build", tmp_path / "site"
    (tmp_path / "cut.tif").write_bytes((tmp_path / "map.tif").read_bytes()[:9000])
    coarse, huge = (write_marker_map(tmp_path / f"{step}.tif", step=step) for step in (10, 500))
    assert "gone.tif: no such file" in run_failing_command(*command, "--map", tmp_path / "gone.tif")
    assert "gone.csv: No such file" in run_failing_command(
        *command, "--buildings", tmp_path / "gone.csv"
    )
    assert "not a readable raster" in run_failing_command(*command, "--map", tmp_path / "cut.tif")
    assert "m pixels; matching needs" in run_failing_command(*command, "--map", coarse)
    assert "the limit is" in run_failing_command(*command, "--map", huge)
    assert "needs --map" in run_failing_command(*command)
    (tmp_path / "b.csv").write_text(f"id,name,lon,lat\na,Hall,{MARKER.lat},{MARKER.lon}\n")
    assert "swapped" in run_failing_command(*command, *source_options)
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize(
    ("area", "cause"),
    [
        ("1,2,3", "SOUTH,WEST,NORTH,EAST"),
        ("61,24,60,25", "south-west to north-east"),
        ("60,25,60.01,24.99", "south-west to north-east"),
        ("60,24,61,25", "the limit is"),
        ("24.89,60.19,24.91,60.21", "latitude first"),
    ],
)
def test_bad_area_names_the_cause(run_failing_command, source_options, tmp_path, area, cause):
    assert cause in run_failing_command(
        "site", "build", tmp_path / "site", *source_options[:2], "--area", area
    )


def test_buildings_are_projected_across_the_antimeridian(run_command, tmp_path):
    (tmp_path / "b.csv").write_text("name,lat,lon\nWest,-16.8,179.9995\nEast,-16.8,-179.9995\n")
    run_command("site", "build", tmp_path / "site", "--buildings", tmp_path / "b.csv")
    west, east = open_site(tmp_path / "site").buildings
    assert (east.outline - west.outline)[0] == pytest.approx([106.6, 0], abs=0.1)


def test_srtm_heights_are_above_sea_level(
    run_command, run_failing_command, source_options, tmp_path
):
    tile = tmp_path / "N60E024.hgt"
    np.tile(np.arange(1201, dtype=">i2"), (1201, 1)).tofile(tile)  # rises 1 m per 3" eastwards
    command = "site", "build", tmp_path / "site", *source_options, "--elevation"
    assert "elevation (sea-level)" in run_command(*command, tile)
    site = open_site(tmp_path / "site")
    assert site.elevation.interpolate(site.frame.to_local(MARKER)) == pytest.approx(1080, abs=0.1)
    assert "keep its name" in run_failing_command(
        *command, shutil.move(tile, tmp_path / "hills.hgt")
    )
