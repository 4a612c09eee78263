"""Users' reference photos, and those gathered from local mocks of the photo services."""

import json
import math

import cv2
import numpy as np
import PIL.Image
import pytest
from site_inputs import FRAME, record_sleeps, serve_http

from pilotage.ground.importers.downloads import photo_services
from pilotage.onboard.formats.site import open_site

BUILDINGS = [
    ("way/1", "Café: Nord", 0, 0),
    ("b2", "Shed", 0, 30),
    ("b3", "Shed", 500, 0),
]


@pytest.fixture
def site_directory(run_command, tmp_path):
    rows = [(*row[:2], *FRAME.to_lat_lon(row[2:])) for row in BUILDINGS]
    text = "id,name,lat,lon\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    (tmp_path / "b.csv").write_text(text, encoding="utf-8")
    run_command("site", "build", tmp_path / "site", "--buildings", tmp_path / "b.csv")
    return tmp_path / "site"


def write_photo(path, seed, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 255, (40, 60, 3), np.uint8)
    pixels[:10] = 255
    PIL.Image.fromarray(pixels).save(path, **options)


def list_views(directory):
    return sorted((photo.building_index, photo.view) for photo in open_site(directory).photos)


def test_every_photo_is_imported_or_reported(run_command, site_directory, tmp_path, caplog):
    root = tmp_path / "photos"
    names = ["b2/1.jpg", "b2/2.PNG", "b2/Street 1.webp", "b2/drone/x.jpg", "b3/DJI_0001.JPG"]
    names += ["cafe\u0301 nord/a.jpg", "way_1.jpg", "Shed/a.jpg", "Unknown/a.jpg"]
    for seed, name in enumerate(names):
        write_photo(root / name, seed)
    for name in ("broken.jpg", "._1.jpg", "Thumbs.db"):
        (root / "b2" / name).write_bytes(b"\xff\xd8")
    output = run_command("site", "add-photos", site_directory, root)
    assert "used 7 of 3 buildings (4 ground, 1 street, 2 drone)" in output
    assert "3 skipped" in output
    assert all(text in caplog.text for text in ("broken.jpg", "Unknown", "the ids b2, b3"))
    expected = [(0, "ground")] * 2 + [
        (1, "drone"),
        *[(1, "ground")] * 2,
        (1, "street"),
        (2, "drone"),
    ]
    assert list_views(site_directory) == expected
    assert "7 already in the site" in run_command("site", "add-photos", site_directory, root)
    assert list_views(site_directory) == expected
    run_command(
        "site", "build", site_directory, "--buildings", tmp_path / "b.csv", "--photos", root
    )
    assert list_views(site_directory) == expected


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_photo_is_turned_upright(run_command, site_directory, tmp_path, suffix):
    exif = PIL.Image.Exif()
    exif[274] = 6  # the stored top row is the right edge
    write_photo(tmp_path / "photos" / "b2" / f"a{suffix}", 0, exif=exif)
    run_command("site", "add-photos", site_directory, tmp_path / "photos")
    image = open_site(site_directory).photos[0].read_image()
    assert image.shape == (60, 40, 3)
    assert image[:, -8:].mean() > 245


def test_directory_without_usable_photos_is_refused(run_failing_command, site_directory, tmp_path):
    (tmp_path / "photos" / "b2").mkdir(parents=True)
    assert "no readable photo" in run_failing_command(
        "site", "add-photos", site_directory, tmp_path / "photos"
    )


def render_street_image(offset_deg, hfov_deg):
    """Black, with a white post `offset_deg` right of the centre."""
    if hfov_deg == 360:
        fraction = (0.5 + offset_deg / 360) % 1
    else:
        fraction = (
            0.5 + math.tan(math.radians(offset_deg)) / math.tan(math.radians(hfov_deg / 2)) / 2
        )
    image = np.zeros((512, 1024, 3), np.uint8)
    image[:, round(fraction * 1024) - 3 :][:, :6] = 255
    return cv2.imencode(".jpg", image)[1].tobytes()


# Around the first building: east, north, heading, field of view, and the building's offset.
CAMERAS = {
    "1": (0, -30, 10, 90, -10),
    "2": (30, 0, 130, 360, 140),
    "3": (-30, 0, 270, 90, 0),  # faces away
    "4": (0, 55, 180, 90, 0),  # the second building is in the way
    "5": (1, -40, 0, 90, 0),  # repeats the first one's direction
}


def make_geometry(east, north):
    return {"type": "Point", "coordinates": FRAME.to_lat_lon([east, north])[::-1]}


def make_search_response(source, url):
    if source == "panoramax":
        items = [
            {
                "id": key,
                "geometry": make_geometry(east, north),
                "providers": [{"name": "Mapper", "roles": ["producer"]}],
                "assets": {"sd": {"href": f"{url}/image/{key}"}},
                "properties": {
                    "license": "CC-BY-SA-4.0",
                    "view:azimuth": heading_deg,
                    "pers:interior_orientation": {"field_of_view": hfov_deg},
                },
            }
            for key, (east, north, heading_deg, hfov_deg, _) in CAMERAS.items()
        ]
        return {"features": items}
    images = [
        {
            "id": key,
            "creator": {"username": "Mapper"},
            "thumb_2048_url": f"{url}/image/{key}",
            "computed_geometry": make_geometry(east, north),
            "computed_compass_angle": heading_deg,
            "camera_type": "spherical" if hfov_deg == 360 else "perspective",
            "camera_parameters": [0.5, 0, 0],
        }
        for key, (east, north, heading_deg, hfov_deg, _) in CAMERAS.items()
    ]
    return {"data": [*images, {"id": "6"}]}


@pytest.mark.parametrize("source", ["panoramax", "mapillary"])
def test_street_views_are_selected_cropped_and_resumed(
    run_command, run_failing_command, site_directory, tmp_path, monkeypatch, source
):
    def respond(request):
        if request.path.startswith("/image/"):
            *_, hfov_deg, offset_deg = CAMERAS[request.path[-1]]
            return render_street_image(offset_deg, hfov_deg)
        return searches.pop(0)

    record_sleeps(monkeypatch)
    monkeypatch.setenv("MAPILLARY_TOKEN", "MLY|secret")
    command = "site", "gather-photos", site_directory, "--source", source, "--out", tmp_path / "out"
    with serve_http(respond) as server:
        monkeypatch.setattr(photo_services, f"{source.upper()}_URL", server.url)
        searches = [make_search_response(source, server.url), (401, b"", {})]
        assert "answered 401" in run_failing_command(*command)
        searches = [{"features": [], "data": []}] * 2
        assert f"2 photos from {source}" in run_command(*command)
    downloads = [request for request in server.requests if request.path.startswith("/image/")]
    assert sorted(request.path[-1] for request in downloads) == ["1", "2"]
    assert not any("secret" in str(request.headers) for request in downloads)
    assert (server.requests[0].headers["Authorization"] == "OAuth MLY|secret") == (
        source == "mapillary"
    )
    assert list_views(site_directory) == [(0, "street")] * 2
    for photo in open_site(site_directory).photos:
        columns = photo.read_image().mean(axis=(0, 2))
        assert np.flatnonzero(columns > 128).mean() / len(columns) == pytest.approx(0.5, abs=0.06)
        assert "Mapper" in json.loads(photo.path.with_suffix(".json").read_text())["author"]


def test_commons_requests_follow_the_usage_policy_and_keep_the_credit(
    run_command, run_failing_command, site_directory, tmp_path, monkeypatch
):
    def make_page(number, title):
        metadata = {"Artist": '<a href="x">A &amp; B</a>', "LicenseShortName": "CC BY 4.0"}
        info = {
            "mime": "image/jpeg",
            "thumburl": f"{server.url}/image",
            "descriptionurl": f"https://example.org/{number}",
            "extmetadata": {key: {"value": value} for key, value in metadata.items()},
        }
        return {"pageid": number, "title": f"File:{title}.jpg", "imageinfo": [info]}

    def respond(request):
        if len(server.requests) == 1:
            return {"error": {"code": "maxlag"}}
        titles = ["Café_Nord in May", "Café Nord interior", "Watershed"]
        pages = [make_page(*page) for page in enumerate(titles)]
        return (
            render_street_image(0, 90) if request.path == "/image" else {"query": {"pages": pages}}
        )

    sleeps_s = record_sleeps(monkeypatch)
    monkeypatch.delenv("PILOTAGE_CONTACT", raising=False)
    command = (
        "site",
        "gather-photos",
        site_directory,
        "--source",
        "commons",
        "--out",
        tmp_path / "out",
    )
    with serve_http(respond) as server:
        monkeypatch.setattr(photo_services, "COMMONS_URL", server.url)
        assert "--contact" in run_failing_command(*command)
        run_command(*command, "--contact", "pilot@example.org")
    assert (min(sleeps_s), max(sleeps_s)) == (1, 5)
    assert all("pilot@example.org" in request.headers["User-Agent"] for request in server.requests)
    (photo,) = open_site(site_directory).photos
    assert (photo.building_index, photo.view) == (0, "ground")
    assert json.loads(photo.path.with_suffix(".json").read_text()) == {
        "author": "A & B",
        "license": "CC BY 4.0",
        "url": "https://example.org/0",
    }
