"""Small source files and a local HTTP server, for the tests of importers and sites."""

import json
import math
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import cv2
import numpy as np
import pytest
import rasterio
from pyproj import Transformer
from rasterio.transform import from_origin

from pilotage.onboard.geometry.geodesy import LatLon, LocalFrame

MARKER = LatLon(60.2, 24.9)
FRAME = LocalFrame(MARKER)
AREA = f"{MARKER.lat - 0.001},{MARKER.lon - 0.002},{MARKER.lat + 0.001},{MARKER.lon + 0.002}"


def write_raster(path, bands, step=1.0, crs=FRAME.crs, transform=None, edit=None, **options):
    """Write (count, rows, columns) `bands`, centred on MARKER unless `transform` is given."""
    count, height, width = bands.shape
    transform = transform or from_origin(-width * step / 2, height * step / 2, step, step)
    shape = width, height, count
    with rasterio.open(path, "w", "GTiff", *shape, crs, transform, bands.dtype, **options) as file:
        if edit:
            edit(file)
        file.write(bands)
    return path


def write_marker_map(path, crs="EPSG:3067", step=1.0, count=3, dtype="uint8", scale=1):
    """A dark map with one bright square at MARKER, off its centre."""
    x, y = Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform(*MARKER[::-1])
    values = np.random.default_rng(0).integers(20, 60, (count, 160, 200))
    values[:, 32:48, 42:58] = 240
    values[3:] = 255
    transform = from_origin(x - 50 * step, y + 40 * step, step, step)
    return write_raster(path, (values * scale).astype(dtype), crs=crs, transform=transform)


def assert_marker_position(imagery, frame, tolerance_m=0.7, marker=MARKER):
    cell = np.argwhere(imagery.values[..., 1] > 150).mean(axis=0)[::-1]
    assert imagery.grid.to_world(cell) == pytest.approx(frame.to_local(marker), abs=tolerance_m)


def get_marker_px(zoom, marker=MARKER):
    down = (1 - math.log(math.tan(math.pi / 4 + math.radians(marker.lat) / 2)) / math.pi) / 2
    return np.array([(marker.lon + 180) / 360, down]) * 256 * 2**zoom


def render_tile(zoom, x, y, suffix=".png", marker=MARKER):
    """Dark waves that continue across tiles, with a bright square at `marker`."""
    across, down = (
        np.arange(256) + 0.5 + 256 * index - centre
        for index, centre in zip((x, y), get_marker_px(zoom, marker), strict=True)
    )
    image = 60 + 20 * np.sin(across / 31) + 30 * np.sin(down[:, None] / 67)
    image[(np.abs(down[:, None]) < 14) & (np.abs(across) < 14)] = 240
    return cv2.imencode(suffix, np.dstack([image.astype(np.uint8)] * 3))[1].tobytes()


def make_item(command, *parameters, frame=3):
    parameters = [0] * (7 - len(parameters)) + list(parameters)
    return {"type": "SimpleItem", "command": command, "frame": frame, "params": parameters}


def write_plan(path, home, items):
    mission = {"version": 2, "plannedHomePosition": list(home), "items": items}
    path.write_text(json.dumps({"fileType": "Plan", "version": 1, "mission": mission}))
    return path


@contextmanager
def serve_http(respond):
    """Answer GET with `respond(request)`: bytes, JSON, or (status, body, headers)."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            query = dict(parse_qsl(url.query))
            request = SimpleNamespace(path=url.path, query=query, headers=self.headers)
            server.requests.append(request)
            result = respond(request)
            status, body, headers = result if isinstance(result, tuple) else (200, result, {})
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def record_sleeps(monkeypatch):
    """Replace the pauses between requests by a list of their durations."""
    durations_s = []
    for module in ("client", "photo_services"):
        target = f"pilotage.ground.importers.downloads.{module}.time"
        monkeypatch.setattr(target, SimpleNamespace(sleep=durations_s.append))
    return durations_s
