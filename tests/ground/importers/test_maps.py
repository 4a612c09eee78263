"""Imagery and elevation in the forms that users have."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio.shutil
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import CRS, Transformer
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.transform import Affine, from_origin
from site_inputs import (
    FRAME,
    MARKER,
    assert_marker_position,
    get_marker_px,
    render_tile,
    write_marker_map,
    write_raster,
)

from pilotage.ground.importers.elevation import import_elevation
from pilotage.ground.importers.maps import import_map
from pilotage.ground.importers.rasters import list_rasters
from pilotage.ground.importers.tiles import list_tiles, pack_tiles
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import SiteDraft
from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame
from pilotage.onboard.utils.progress import report_no_progress

ROOF_RGB = (200, 120, 40)
SITE_BOUNDS = np.array([-200.0, -200, 200, 200])
FEET_CRS = f"{FRAME.crs} +units=us-ft"


def load_map(*paths, frame=FRAME, **options):
    draft = SiteDraft(Path(tempfile.mkdtemp(dir=paths[0].parent)), frame)
    return import_map(paths, frame, draft, report_no_progress, **options)


def load_heights(*paths, **options):
    draft = SiteDraft(Path(tempfile.mkdtemp(dir=paths[0].parent)), FRAME)
    import_elevation(paths, FRAME, SITE_BOUNDS, draft, report_no_progress, **options)
    return draft.write_manifest().elevation


def make_bands(*values, dtype=np.uint8, side=64):
    return np.array(values, dtype)[:, None, None] * np.ones((side, side), dtype)


def get_rgb(imagery, east=0, north=0):
    column, row = np.rint(imagery.grid.to_cells(np.array([east, north]))).astype(int)
    return tuple(imagery.values[row, column, ::-1].tolist())


@pytest.mark.parametrize(
    "form",
    [
        {"crs": "EPSG:3857"},
        {"crs": "EPSG:4326", "step": 1e-5, "count": 4},
        {"crs": "EPSG:32634", "count": 1},
        {"dtype": "uint16", "scale": 200},
        {"dtype": "float32", "scale": 1 / 255},
        {"crs": FEET_CRS},
    ],
)
def test_map_position_is_preserved_in_any_crs(tmp_path, form):
    assert_marker_position(load_map(write_marker_map(tmp_path / "m.tif", **form)), FRAME, 0.3)


@settings(max_examples=12)
@given(st.floats(0.06, 2.5), st.floats(-180, 180), st.booleans())
def test_map_position_is_preserved_at_any_scale_and_rotation(
    tmp_path_factory, step_m, angle_deg, is_south_up
):
    side = round(40 / step_m) * 2
    bands = make_bands(40, side=side)
    bands[:, side // 4 : side // 2, side // 4 : side // 2] = 255
    transform = (
        Affine.rotation(angle_deg)
        * Affine.scale(step_m, step_m if is_south_up else -step_m)
        * Affine.translation(*[-(side // 4 + side // 2) / 2] * 2)
    )
    path = write_raster(tmp_path_factory.mktemp("map") / "m.tif", bands, transform=transform)
    imagery = load_map(path)
    weights = np.maximum(imagery.values[..., 1].astype(float) - 45, 0)
    cell = np.tensordot(np.indices(weights.shape), weights)[::-1] / weights.sum()
    assert imagery.grid.to_world(cell) == pytest.approx([0, 0], abs=0.2 * imagery.grid.step_m)


def label_bands(*labels):
    attribute = "descriptions" if isinstance(labels[0], str) else "colorinterp"
    return lambda file: setattr(file, attribute, labels)


@pytest.mark.parametrize(
    ("values", "edit", "options"),
    [
        (ROOF_RGB[::-1], label_bands("Blue", "Green", "Red"), {}),
        ((9, *ROOF_RGB), label_bands("Red Edge", "red", "band 3: green", "B"), {}),
        (ROOF_RGB[::-1], label_bands(ColorInterp.blue, ColorInterp.green, ColorInterp.red), {}),
        ((*ROOF_RGB[::-1], 90), None, {"rgb_bands": (3, 2, 1)}),
    ],
)
def test_bands_are_mapped_to_rgb(tmp_path, values, edit, options):
    path = write_raster(tmp_path / "m.tif", make_bands(*values), edit=edit)
    assert get_rgb(load_map(path, **options)) == ROOF_RGB


def test_infrared_labelled_as_alpha_makes_no_holes(tmp_path):
    bands = make_bands(*ROOF_RGB, 0)
    bands[3, :20] = np.random.default_rng(0).integers(1, 255, (20, 64))
    assert get_rgb(load_map(write_raster(tmp_path / "m.tif", bands))) == ROOF_RGB


def test_palette_is_expanded_before_resampling(tmp_path):
    indices = np.indices((1, 256, 256)).sum(axis=0).astype(np.uint8) % 2 * 2
    indices[:, :, 192:] = 3
    palette = {0: (100, 20, 60), 1: (255, 255, 255), 2: (200, 40, 80), 3: (9, 9, 9)}
    path = write_raster(
        tmp_path / "m.tif", indices, 0.25, nodata=3, edit=lambda f: f.write_colormap(1, palette)
    )
    imagery = load_map(path)
    assert (get_rgb(imagery), get_rgb(imagery, 25)) == ((150, 30, 70), (0, 0, 0))


@pytest.mark.parametrize("kind", ["nodata", "white collar", "alpha", "mask"])
def test_border_is_empty_and_saturated_roof_is_kept(tmp_path, kind):
    bands = make_bands(255, 200, 180, 255)
    bands[:3, :, 48:], bands[3, :, 48:] = 255 if kind in ("nodata", "white collar") else 70, 0
    path = write_raster(
        tmp_path / "m.tif",
        bands[: 4 if kind == "alpha" else 3],
        nodata=255 if kind == "nodata" else None,
        edit=(lambda file: file.write_mask(bands[3])) if kind == "mask" else None,
    )
    imagery = load_map(path)
    assert [get_rgb(imagery, east) for east in (0, 15, 25)] == [(255, 200, 180)] * 2 + [(0, 0, 0)]


@pytest.mark.parametrize(
    ("dtype", "void"), [("float32", -9999), ("float32", np.nan), ("uint16", 65535)]
)
def test_undeclared_nodata_does_not_flatten_contrast(tmp_path, dtype, void):
    bands = np.tile(np.linspace(300, 900, 64), (3, 64, 1)).astype(dtype)
    bands[:, :16] = void
    imagery = load_map(write_raster(tmp_path / "m.tif", bands))
    assert get_rgb(imagery, 0, 25) == (0, 0, 0)
    assert get_rgb(imagery, 28)[0] - get_rgb(imagery, -28)[0] > 200


def test_mosaic_has_no_seam_and_shares_contrast(tmp_path):
    ramp = np.tile(np.linspace(1000, 3000, 128), (3, 64, 1)).astype(np.uint16)
    for index, half in enumerate(np.split(ramp, 2, axis=2)):
        transform = Affine.rotation(20) * from_origin(-64 + 64 * index, 32, 1, 1)
        write_raster(tmp_path / f"{index}.tif", half, transform=transform)
    imagery = load_map(*list_rasters(tmp_path))
    near_seam = np.array([get_rgb(imagery, x, y)[0] for x in range(-9, 9) for y in range(-9, 9)])
    assert 100 < near_seam.min() < near_seam.max() < 156


def test_world_file_needs_a_crs(tmp_path):
    with rasterio.open(write_marker_map(tmp_path / "source.tiff")) as source:
        image, (east, north) = source.read().transpose(1, 2, 0), source.xy(0, 0)
    (tmp_path / "source.tiff").unlink()
    for name in ("a.JPG", "preview.png"):
        cv2.imwrite(str(tmp_path / name), image)
    (tmp_path / "a.jgw").write_text(f"1\n0\n0\n-1\n{east}\n{north}\n")
    (path,) = list_rasters(tmp_path)
    with pytest.raises(PilotageError, match="--crs"):
        load_map(path)
    assert_marker_position(load_map(path, default_crs="EPSG:3067"), FRAME)
    (tmp_path / "a.prj").write_text(CRS(3067).to_wkt("WKT1_ESRI"))
    assert_marker_position(load_map(path), FRAME)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_affine_control_points_georeference_the_map(tmp_path):
    bands = make_bands(40)
    bands[:, 10:20, 40:50] = 240
    points = [GroundControlPoint(r, c, c - 45, 15 - r) for r in (0, 64) for c in (0, 64)]
    path = write_raster(tmp_path / "m.tif", bands, transform=Affine.identity(), gcps=points)
    assert_marker_position(load_map(path), FRAME)


def test_geographic_map_is_imported_across_the_antimeridian(tmp_path):
    bands, marker = make_bands(40, side=200), LatLon(-16.801, -179.9995)
    bands[:, 90:110, 140:160] = 240
    transform = from_origin(179.999, -16.8, 1e-5, 1e-5)
    path = write_raster(tmp_path / "m.tif", bands, crs="EPSG:4326", transform=transform)
    frame = LocalFrame(LatLon(-16.8, 180))
    assert_marker_position(load_map(path, frame=frame), frame, marker=marker)


@pytest.mark.parametrize(("is_tms", "suffix"), [(False, ".png"), (True, ".jpg")])
def test_tile_directory_is_imported_in_either_row_order(tmp_path, is_tms, suffix):
    for zoom in (15, 17):
        for x, y in (get_marker_px(zoom) // 256).astype(int) + list(np.ndindex(3, 3)) - 1:
            path = tmp_path / f"{zoom}/{x}/{2**zoom - 1 - y if is_tms else y}{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(render_tile(zoom, x, y, suffix))
    imagery = load_map(*pack_tiles(list_tiles(tmp_path), tmp_path))
    assert_marker_position(imagery, FRAME)
    assert imagery.grid.step_m == 0.5


def test_mbtiles_is_imported(tmp_path):
    path = tmp_path / "m.mbtiles"
    rasterio.shutil.copy(write_marker_map(tmp_path / "m.tif"), path, driver="MBTiles")
    assert_marker_position(load_map(path), FRAME)


@pytest.mark.parametrize(
    ("dtype", "void", "nodata"),
    [
        ("float32", -9999, -9999),
        ("float32", -9999, None),
        ("float32", -3.4e38, None),
        ("float32", np.nan, None),
        ("float32", 0, None),
        ("int16", 32767, None),
        ("int16", -99, None),
        ("uint16", 65535, None),
    ],
)
@pytest.mark.parametrize("step_m", [1, 30])
def test_elevation_voids_are_not_blended(tmp_path, dtype, void, nodata, step_m):
    side = 600 // step_m
    heights = make_bands(500, dtype=dtype, side=side)
    heights[0, side // 3 : side // 2, side // 3 : side // 2] = void
    elevation = load_heights(write_raster(tmp_path / "e.tif", heights, step_m, nodata=nodata))
    assert np.abs(elevation.values - 500).max() < 0.01


def test_sea_level_is_not_a_void(tmp_path):
    heights = np.tile(np.maximum(np.arange(-10, 10) * 20, 0), (1, 20, 1)).astype(np.int16)
    elevation = load_heights(write_raster(tmp_path / "e.tif", heights, 30))
    assert elevation.interpolate(np.array([[-150.0, 0], [165, 0]])) == pytest.approx(
        [0, 100], abs=0.1
    )


@pytest.mark.parametrize(
    ("value", "edit", "options"),
    [
        (1000, lambda file: file.set_band_unit(1, "US survey foot"), {}),
        (30480, lambda file: file.set_band_unit(1, "cm"), {}),
        (1000, lambda file: file.update_tags(ZUNITS="FEET"), {}),
        (3048, lambda file: setattr(file, "scales", [0.1]), {}),
        (1000, None, {"unit": "ft"}),
    ],
)
def test_elevation_is_converted_to_metres(tmp_path, value, edit, options):
    path = write_raster(tmp_path / "e.tif", make_bands(value, dtype=np.int16), 10, edit=edit)
    assert np.abs(load_heights(path, **options).values - 304.8).max() < 0.01


def test_elevation_unit_is_read_from_a_compound_crs(tmp_path):
    x, y = Transformer.from_crs(4326, 3067, always_xy=True).transform(*MARKER[::-1])
    heights, transform = make_bands(1000, dtype=np.int16), from_origin(x - 320, y + 320, 10, 10)
    path = write_raster(tmp_path / "e.tif", heights, crs="EPSG:3067+6360", transform=transform)
    assert np.abs(load_heights(path).values - 304.8).max() < 0.01


def test_bad_elevation_names_the_cause(tmp_path):
    path = tmp_path / "e.tif"
    with pytest.raises(PilotageError, match="--elevation-unit"):
        load_heights(write_raster(path, make_bands(100), 30, FEET_CRS))
    with pytest.raises(PilotageError, match="has 3 bands"):
        load_heights(write_raster(path, make_bands(1, 2, 3), 30))
    with pytest.raises(PilotageError, match=r"only [23]% of the site"):
        load_heights(write_raster(path, make_bands(100), 1))
