"""The page in Chromium, at a desktop's size and by touch at 360 px."""

import re
import shutil
from contextlib import contextmanager

import pytest
from network import wait_until
from playwright.sync_api import expect, sync_playwright
from samples import FRAME, SPECIAL_CHARACTER_NAMES, make_tag

from pilotage.onboard.result import GpsState
from pilotage.onboard.utils.utc import get_utc_offset_s

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
expect.set_options(timeout=60_000)

TAGS = [
    make_tag(f"b{n}", name, 90 * n - 100, 120) for n, name in enumerate(SPECIAL_CHARACTER_NAMES)
]
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def open_page(browser, ground, **options):
    with browser.new_context(permissions=["clipboard-read"], **options) as context:
        page, errors, urls = context.new_page(), [], []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(ground.station.url)
        yield page
    assert errors == []
    assert all(url.removeprefix("blob:").startswith(ground.station.url) for url in urls)


def read_selection(page):
    """The selected point, in the site's metres."""
    lat, lon = map(float, page.input_value("#selection-degrees").split(","))
    return FRAME.to_local((lat, lon))


def test_every_loss_is_announced_and_leaves_a_last_known_position(browser, ground, make_drone):
    drone = make_drone()
    with open_page(browser, ground) as page:
        alert, aircraft = page.locator("#alert"), page.locator("#aircraft")
        expect(alert).to_contain_text("Waiting for the aircraft")
        drone.fly(2, gps=GpsState.GOOD, gps_north_m=0)
        expect(alert).to_be_hidden()

        drone.fly(3, gps=GpsState.SUSPECT, gps_north_m=400)
        expect(alert).to_contain_text("GPS suspect")
        expect(aircraft).to_contain_text("Aircraft 47.300000, 8.500661")
        expect(page.locator(".map-label", has_text="GPS suspect")).to_have_count(1)

        drone.fly(4, fix=None, camera=None)
        expect(alert).to_contain_text(re.compile(r"No position.*Last known position: \d s ago"))
        expect(aircraft).to_contain_text("Last known 47.300000, 8.500661")

        ground.now_s += 300
        expect(alert).to_contain_text("Link lost for 5 min")
        expect(page.locator("#state-gps")).to_contain_text("unknown")
        expect(page.locator(".aircraft-label")).to_have_text("Last known, 5 min ago")

        page.context.set_offline(True)
        expect(alert).to_contain_text("This device is offline")
        page.context.set_offline(False)
        ground.close()
        expect(alert).to_contain_text("The ground program does not answer")
        page.select_option("#export", "kml")
        expect(page.locator("#toast")).to_contain_text("does not answer")
        ground.start()
        expect(alert).to_contain_text("Link lost")
        expect(aircraft).to_contain_text("Last known 47.300000, 8.500661")


def test_buildings_are_found_copied_and_exported(browser, ground, make_drone):
    drone = make_drone()
    drone.fly(2)
    drone.fly(2, tags=TAGS[:3])
    with open_page(browser, ground) as page:
        names = page.locator("#rows bdi")
        expect(names).to_have_text(SPECIAL_CHARACTER_NAMES[:3])
        first_box = names.first.bounding_box()
        drone.fly(2, tags=TAGS)
        expect(names).to_have_text(SPECIAL_CHARACTER_NAMES)
        assert names.first.bounding_box() == first_box
        assert page.locator("img[src=x]").count() == 0

        page.fill("#search", "cafe mul")
        expect(names).to_have_text(["Café Müller"])
        names.first.click()
        assert read_selection(page) == pytest.approx([170, 120], abs=0.1)
        page.click("[data-copies=selection-mgrs]")
        # UTM zone 32 has this point at 462371.2 east, 5238743.0 north, by PROJ.
        assert re.fullmatch(
            "32T MT 62371 3874[23]", page.evaluate("navigator.clipboard.readText()")
        )
        page.keyboard.press("Escape")
        expect(page.locator("#selection")).to_be_hidden()

        with page.expect_download() as download:
            page.select_option("#export", "gpx")
        assert "Café Müller" in download.value.path().read_text()

        page.fill("#time", "0.1")
        expect(page.locator("#tab-buildings")).to_have_text("Buildings 0")
        ground.now_s += 3600
        drone.fly()
        page.select_option("#flights", label="2027-01-06 12:00 UTC")
        expect(page.locator("#tab-buildings")).to_have_text("Buildings 4")


def test_a_click_on_the_video_marks_the_point_in_that_frame(browser, ground, make_drone):
    drone = make_drone(answers_commands=True)
    drone.enable_video()
    with open_page(browser, ground) as page:
        video = page.locator("#video:not(.stale) canvas")
        wait_until(lambda: drone.fly() or page.wait_for_timeout(200) or video.is_visible())
        with page.expect_request("**/commands/mark") as request:
            video.dispatch_event("pointerdown", get_centre(video))
            video.dispatch_event("click")
        assert request.value.response().status == 204
        frame_s = request.value.post_data_json["time_s"] - get_utc_offset_s()
        drone.fly(2)
        expect(page.locator("#selection-name")).to_have_text("Point 1")
        assert read_selection(page) == pytest.approx([10 * (frame_s - 100), 100], abs=1)
        expect(page.locator("#video figcaption")).to_have_text("No video")


def get_centre(locator):
    box = locator.bounding_box()
    return {"clientX": box["x"] + box["width"] / 2, "clientY": box["y"] + box["height"] / 2}


def test_page_accepts_touch_input_at_360_px(browser, ground, make_drone):
    drone = make_drone(answers_commands=True)
    drone.fly(2, tags=TAGS)
    with open_page(browser, ground, **PHONE) as page:
        label = page.locator(".map-label", has_text=SPECIAL_CHARACTER_NAMES[0])
        expect(label).to_have_count(1)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        controls = page.locator("button:visible, select:visible, input:visible, .leaflet-bar a")
        assert controls.evaluate_all("all => Math.min(...all.map((e) => e.offsetHeight))") >= 44

        def locate_pin():
            box = label.evaluate("element => element.getBoundingClientRect().toJSON()")
            return box["x"], box["y"]

        (x, y), scale = locate_pin(), page.text_content(".leaflet-control-scale-line")
        touches = page.context.new_cdp_session(page)
        for kind, spread in [("touchStart", 20), *(("touchMove", n) for n in (30, 50, 70))]:
            points = [{"x": x - spread, "y": y}, {"x": x + spread, "y": y}]
            touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        touches.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        expect(page.locator(".leaflet-control-scale-line")).not_to_have_text(scale)
        expect(page.locator(".leaflet-zoom-anim")).to_have_count(0)
        assert locate_pin() == pytest.approx((x, y), abs=8)

        page.touchscreen.tap(x + 8, y + 8)
        expect(page.locator("#selection-name")).to_have_text(SPECIAL_CHARACTER_NAMES[0])
        expect(page.locator("#set-launch-point")).to_be_hidden()
        page.tap("#clear-selection")
        page.touchscreen.tap(x + 60, y + 70)
        page.once("dialog", lambda dialog: dialog.accept())
        page.tap("#set-launch-point")
        expect(page.locator("#toast")).to_contain_text("accepted the launch point")
        (command,) = drone.launch_points
        assert FRAME.to_local((command.x / 1e7, command.y / 1e7)) == pytest.approx(
            read_selection(page), abs=0.2
        )
