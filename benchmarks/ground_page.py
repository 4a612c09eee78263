"""The ground station's start, requests and page, for flights of one minute and of two hours."""

import re
import shutil
import threading
import time
from collections.abc import Callable

import morecantile
import requests

from benchmarks.common import SCRATCH, run_cases
from benchmarks.long_flight import DURATION_S, FRAME, create_grid_site, write_results
from pilotage.ground.export.formats import WRITERS
from pilotage.ground.live import tiles
from pilotage.ground.live.station import Station, StationOptions


def _get_tile_path(zoom: int) -> str:
    """The Web Mercator tile at the site's centre."""
    tile = morecantile.tms.get("WebMercatorQuad").tile(FRAME.origin.lon, FRAME.origin.lat, zoom)
    return f"tiles/{zoom}/{tile.x}/{tile.y}.jpg"


def _measure_requests(url: str) -> None:
    def measure_request(path: str) -> requests.Response:
        response = requests.get(f"{url}api/{path}", timeout=180)
        response.raise_for_status()
        duration_ms = 1000 * response.elapsed.total_seconds()
        print(f"{path}: {duration_ms:.0f} ms, {len(response.content) / 1e3:.0f} kB", flush=True)
        return response

    flight = f"flights/{measure_request('site').json()['default_flight']}"
    for path in (
        "flights",
        "flights/live/entries",
        f"{flight}/entries",
        *(_get_tile_path(zoom) for zoom in (tiles.MIN_ZOOM, 13, 16, tiles.MAX_ZOOM)),
        *(f"{flight}/export{suffix}" for suffix in WRITERS),
    ):
        measure_request(path)


def _measure_page(url: str) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.set_default_timeout(180_000)
        session = tab.context.new_cdp_session(tab)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def measure_action(name: str, action: Callable[[int], object], count: int) -> None:
            def read_busy_s() -> float:
                metrics = session.send("Performance.getMetrics")["metrics"]
                return float(next(m["value"] for m in metrics if m["name"] == "TaskDuration"))

            started_s = read_busy_s()
            for index in range(count):
                action(index)
                tab.evaluate("new Promise(requestAnimationFrame)")
            busy_ms = 1000 * (read_busy_s() - started_s) / count
            print(f"{name}: {busy_ms:.0f} ms of the page's thread", flush=True)

        tab.goto(url)
        measure_action(
            "loading", lambda _: tab.get_by_text(re.compile(r"^Buildings [1-9]")).wait_for(), 1
        )
        tab.wait_for_timeout(3000)
        measure_action("an idle second", lambda _: tab.wait_for_timeout(1000), 3)
        tab.mouse.move(300, 300)
        tab.mouse.down()
        measure_action("a frame of a drag", lambda n: tab.mouse.move(304 + 2 * n, 300), 30)
        measure_action("the end of the drag", lambda _: tab.mouse.up(), 1)
        measure_action(
            "a key of a search", lambda n: tab.fill("#search", "building 4217"[: n + 8]), 6
        )
        measure_action("a step of the timeline", lambda n: tab.fill("#time", f"0.9{9 - n}"), 6)


def _measure_station(duration_s: int) -> None:
    options = StationOptions(SCRATCH / "flights", paths_to_open=(write_results(duration_s),))
    start_s = time.perf_counter()
    station, stop = Station(create_grid_site(), options), threading.Event()
    print(f"opening {duration_s} s of results: {time.perf_counter() - start_s:.2f} s")
    thread = threading.Thread(target=station.run, args=[stop], daemon=True)
    thread.start()
    _measure_requests(station.url)
    _measure_page(station.url)
    stop.set()
    thread.join()


def measure_short_flight() -> None:
    _measure_station(60)


def measure_long_flight() -> None:
    _measure_station(DURATION_S)


if __name__ == "__main__":
    run_cases(measure_short_flight, measure_long_flight)
