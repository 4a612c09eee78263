"""Downloads, against local servers that follow each provider's documented behaviour."""

import json
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest
from rasterio.transform import from_origin
from site_inputs import (
    AREA,
    MARKER,
    assert_marker_position,
    get_marker_px,
    make_item,
    record_sleeps,
    render_tile,
    serve_http,
    write_plan,
    write_raster,
)

from pilotage.ground.importers.area import Area
from pilotage.ground.importers.downloads import outlines, presets
from pilotage.ground.importers.downloads.client import DownloadContext
from pilotage.ground.importers.downloads.tile_server import download_tiles
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import open_site
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.utils.progress import report_no_progress

OSM = b"""<osm version="0.6"><node id="4" lat="60.2005" lon="24.9">
<tag k="building" v="hut"/><tag k="name" v="Koja"/></node></osm>"""
MARKER_COLUMN = int(get_marker_px(18)[0] // 256)


@pytest.fixture(autouse=True)
def sleeps_s(monkeypatch):
    return record_sleeps(monkeypatch)


@pytest.fixture
def build_command(tmp_path):
    return "site", "build", tmp_path / "site", "--cache", tmp_path / "cache"


def parse_tile(request):
    return tuple(map(int, request.path.partition(".")[0].split("/")[-3:]))


def serve_tile(request):
    return render_tile(*parse_tile(request))


def fetch_tiles(server, cache, path="/{z}/{x}/{y}"):
    context = DownloadContext(cache)
    return download_tiles(server.url + path, Area.parse(AREA), 18, context, report_no_progress)


def test_tile_download_retries_and_resumes(
    run_command, run_failing_command, build_command, sleeps_s
):
    statuses = [200, 429, 503, 200, 401]

    def respond(request):
        return statuses.pop(0) if statuses else 200, serve_tile(request), {"Retry-After": "7"}

    with serve_http(respond) as server:
        command = (*build_command, "--map", server.url + "/{z}/{x}/{y}?key=secret")
        assert "needs --area" in run_failing_command(*command)
        message = run_failing_command(*command, "--area", AREA)
        assert "127.0.0.1 answered 401" in message
        assert "secret" not in message
        assert sleeps_s.count(7) == 2
        run_command(*command, "--area", AREA)
    paths = [request.path for request in server.requests]
    assert not {paths[0], paths[3]} & set(paths[5:])
    site = open_site(build_command[2])
    assert_marker_position(site.map, site.frame)
    assert np.ptp(site.map.bounds.reshape(2, 2), axis=0) == pytest.approx([222, 223], abs=2)


def make_placeholder(background):
    image = np.full((256, 256, 3), background, np.uint8)
    cv2.putText(image, "No imagery", (40, 130), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (120,) * 3)
    return cv2.imencode(".jpg", image)[1].tobytes()


@pytest.mark.parametrize(
    "missing",
    [
        (404, b"", {}),
        (400, b"TileOutOfRange", {}),
        (403, b"AccessDenied", {}),
        (200, render_tile(18, 0, 0), {"X-VE-Tile-Info": "no-tile"}),
        (200, make_placeholder(204), {}),
        (200, make_placeholder(30), {}),
    ],
    ids=["404", "400", "403", "header", "pale image", "repeated image"],
)
def test_missing_tiles_are_holes_and_are_not_cached(tmp_path, missing, caplog):
    def respond(request):
        return missing if parse_tile(request)[1] > MARKER_COLUMN else serve_tile(request)

    with serve_http(respond) as server:
        tiles = fetch_tiles(server, tmp_path)
    assert max(tile.x for tile in tiles) == MARKER_COLUMN
    assert sorted(tmp_path.glob("*/*")) == sorted(tiles.values())
    assert "has no imagery for" in caplog.text


@pytest.mark.parametrize("served_count", [0, 3])
def test_refused_client_stops_the_download(tmp_path, served_count):
    def respond(request):
        return serve_tile(request) if len(server.requests) <= served_count else (403, b"", {})

    with serve_http(respond) as server, pytest.raises(PilotageError, match="answered 403"):
        fetch_tiles(server, tmp_path)
    assert len(server.requests) <= served_count + 13


def test_arcgis_is_asked_for_no_blank_tiles(tmp_path):
    with serve_http(serve_tile) as server:
        fetch_tiles(server, tmp_path, "/MapServer/tile/{z}/{x}/{y}")
    assert server.requests[0].query == {"blankTile": "false"}


def test_tiles_are_downloaded_across_the_antimeridian(run_command, build_command):
    marker = LatLon(-16.8, -179.9995)
    with serve_http(lambda request: render_tile(*parse_tile(request), marker=marker)) as server:
        area = "-16.801,179.999,-16.799,-179.999"
        run_command(*build_command, "--map", server.url + "/{z}/{x}/{y}", "--area", area)
    site = open_site(build_command[2])
    assert_marker_position(site.map, site.frame, marker=marker)
    assert site.map.values[5:-5, 5:-5].all()


@pytest.mark.parametrize(
    ("option", "path", "body", "cause"),
    [
        ("--map", "/{z}/{x}/{y}", b"<html>Log in</html>", "other than an image"),
        ("--buildings", "/api", b"<osm><remark>runtime error</remark></osm>", "no whole answer"),
        ("--buildings", "/api", b"<osm></osm>", "lists no named building"),
    ],
)
def test_invalid_response_is_not_cached(
    run_failing_command, build_command, tmp_path, option, path, body, cause
):
    with serve_http(lambda _: body) as server:
        assert cause in run_failing_command(
            *build_command, "--area", AREA, option, server.url + path
        )
    assert not list(tmp_path.iterdir())


def test_overpass_requests_follow_the_usage_policy_and_are_cached(
    run_command, build_command, tmp_path, sleeps_s, monkeypatch
):
    plan = write_plan(tmp_path / "m.plan", MARKER, [make_item(16, 60.21, 24.9, 50)])
    options = "--buildings", "overpass", "--area", plan, "--contact", "pilot@example.org"
    with serve_http(lambda _: OSM if len(server.requests) > 1 else (429, b"", {})) as server:
        monkeypatch.setattr(presets, "OVERPASS_URL", server.url)
        for _ in range(2):
            run_command(*build_command, *options)
    _, request = server.requests
    assert max(sleeps_s) == 30
    assert "(60.1955" in request.query["data"]
    assert request.headers["User-Agent"].endswith("(pilot@example.org)")
    site = open_site(tmp_path / "site")
    assert (site.buildings[0].name, site.credits) == ("Koja", (presets.OSM_CREDIT,))


def test_overpass_timeout_is_not_retried(tmp_path, monkeypatch, sleeps_s):
    policy = replace(outlines._OVERPASS_POLICY, timeout_s=0.2)
    monkeypatch.setattr(outlines, "_OVERPASS_POLICY", policy)
    is_finished, context = threading.Event(), DownloadContext(tmp_path)
    with serve_http(lambda _: is_finished.wait() and OSM) as server:
        server.handle_error = lambda *_: None
        with pytest.raises(PilotageError, match="Timeout"):
            outlines.download_overpass_buildings(server.url, Area.parse(AREA), context)
        is_finished.set()
    assert len(sleeps_s) == 1  # one precedes each attempt


def test_site_is_built_from_an_area_alone(run_command, build_command, tmp_path, monkeypatch):
    heights = np.full((1, 100, 100), 35, np.float32)
    transform = from_origin(24, 61, 0.01, 0.01)
    dem = write_raster(tmp_path / "dem.tif", heights, crs="EPSG:4326", transform=transform)
    dem_name = "Copernicus_DSM_COG_10_N60_00_E024_00_DEM"

    def respond(request):
        if request.path == "/meta":
            results = [
                {
                    "provider": provider,
                    "gsd": 0.05,
                    "bbox": [24, 60, 25, 61],
                    "properties": {"tms": server.url + "/oam/{z}/{x}/{y}", "license": licence},
                }
                for provider, licence in (("Closed", "CC BY-NC 4.0"), ("Open", "CC-BY 4.0"))
            ]
            return {"results": results}
        if request.path == f"/{dem_name}/{dem_name}.tif":
            return dem.read_bytes()
        return serve_tile(request) if request.path.startswith("/oam") else (404, b"", {})

    with serve_http(respond) as server:
        non_covering_service = presets.TileService(
            server.url + "/{z}/{x}/{y}", "Unused", Area(59, 24, 61, 25)
        )
        monkeypatch.setattr(presets, "TILE_PRESETS", {"france": non_covering_service})
        monkeypatch.setattr(presets, "OPEN_AERIAL_MAP_URL", server.url + "/meta")
        monkeypatch.setattr(presets, "COPERNICUS_URL", server.url)
        run_command(*build_command, "--area", AREA, "--map", "auto", "--elevation", "copernicus")
    site = open_site(tmp_path / "site")
    assert_marker_position(site.map, site.frame)
    assert (site.elevation.values.mean(), site.elevation_datum) == (pytest.approx(35), "sea-level")
    assert site.credits == (
        "Imagery: Open, through OpenAerialMap, CC-BY 4.0",
        presets.COPERNICUS_CREDIT,
    )


@pytest.mark.parametrize(
    ("name", "lat", "lon", "path_pattern"),
    [
        ("netherlands", 52.1, 5.1, "/Actueel_ortho25/EPSG:3857/{z}/{x}/{y}.jpeg"),
        ("switzerland", 46.9, 7.4, "/current/3857/{z}/{x}/{y}.jpeg"),
        ("spain", 40.4, -3.7, "/1.0.0/pnoa-ma/{z}/{x}/{tms_y}.jpeg"),
        ("france", 48.8, 2.3, "/tms/1.0.0/ORTHOIMAGERY.ORTHOPHOTOS/{z}/{x}/{y}.jpeg"),
        ("japan", 35.7, 139.7, "/xyz/seamlessphoto/{z}/{x}/{y}.jpg"),
        ("naip", 40.0, -105.3, "/ImageServer/tile/{z}/{y}/{x}"),
    ],
)
def test_each_tile_preset_requests_its_url_pattern(tmp_path, name, lat, lon, path_pattern):
    area, context = Area(lat, lon, lat + 1e-7, lon + 1e-7), DownloadContext(tmp_path)
    service = presets.select_tile_presets("auto", area)[0]
    assert service is presets.TILE_PRESETS[name]
    with serve_http(lambda _: render_tile(17, 0, 0)) as server:
        template = f"{server.url}/{service.url.split('/', 3)[3]}"
        download_tiles(template, area, 17, context, report_no_progress)
    x, y = (get_marker_px(17, LatLon(lat, lon)) // 256).astype(int)
    assert server.requests[0].path.endswith(path_pattern.format(z=17, x=x, y=y, tms_y=131071 - y))


def test_auto_joins_two_countries_at_a_border(run_command, build_command, monkeypatch):
    def respond(request):
        is_west = parse_tile(request)[1] < MARKER_COLUMN
        is_served = request.path.startswith("/west" if is_west else "/east")
        return serve_tile(request) if is_served else (400, b"", {})

    with serve_http(respond) as server:
        services = {
            name: presets.TileService(f"{server.url}/{name}/{{z}}/{{x}}/{{y}}", name)
            for name in ("abroad", "west", "east", "unneeded")
        }
        monkeypatch.setattr(presets, "TILE_PRESETS", services)
        run_command(*build_command, "--area", AREA, "--map", "auto", "--zoom", 18)
    site = open_site(build_command[2])
    assert site.credits == ("west", "east")
    assert site.map.values[2:-2, 2:-2].all()
    assert not any(request.path.startswith("/unneeded") for request in server.requests)


def test_overture_client_is_run_for_the_area(run_command, build_command, tmp_path, monkeypatch):
    geometry = {"type": "Point", "coordinates": MARKER[::-1]}
    lines = "".join(
        json.dumps({"type": "Feature", "geometry": geometry, "properties": properties}) + "\n"
        for properties in ({"id": "a", "names": {"primary": "Hall"}, "height": 9}, {"id": "b"})
    )
    (tmp_path / "overturemaps.py").write_text(
        "import sys\nassert sys.argv[2].startswith('--bbox=24.89')\n"
        f"open(sys.argv[-1], 'w').write({lines!r})"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "Overture" in run_command(*build_command, "--area", AREA, "--buildings", "overture")
    (building,) = open_site(tmp_path / "site").buildings
    assert (building.id, building.name, building.height_m) == ("a", "Hall", 9)
