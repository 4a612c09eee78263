"""The site directory. `data/site-v1` is a simulated site as version 0.1.0 wrote it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.site import check_replaceable, open_site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.pipeline import Pipeline


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(Path(__file__).with_name("data") / "site-v1", tmp_path / "site")


def test_version_1_opens_whole(directory):
    site = open_site(directory)
    assert site.frame.origin == pytest.approx((-35.3633826, 149.1654613), abs=1e-7)
    assert site.map.bounds == pytest.approx([-16.25, -12.25, 16.25, 12.25], abs=0.001)
    assert (site.map.values.shape, site.map.values.sum()) == ((49, 65, 3), 1_055_468)
    assert (site.elevation.interpolate(np.zeros(2)), site.elevation_datum) == (70, "sea-level")
    assert [(b.id, b.name, b.outline.tolist(), b.height_m) for b in site.buildings] == [
        ("hall", "Town Hall", [[-13.75, 9.75], [-3.75, 9.75], [-3.75, 2.25]], 12),
        ("cafe", "Café", [[3.75, -2.75]], None),
    ]
    assert [(p.building_index, p.view, p.read_image().shape) for p in site.photos] == [
        (0, "ground", (24, 32, 3)),
        (0, "street", (24, 32, 3)),
    ]
    Pipeline(site, Camera.from_hfov(640, 360, 72))  # recomputes features for today's weights
    check_replaceable(directory)


def test_later_format_is_refused(directory):
    manifest = json.loads((directory / "site.json").read_text())
    (directory / "site.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(PilotageError, match="upgrade Pilotage"):
        open_site(directory)


def test_cache_is_filled_once_for_each_key(directory):
    site, values = open_site(directory), iter([1, 2])

    def fill(arrays):
        arrays.create("values", (1,), np.uint8)[:] = next(values)

    assert [site.load_cached_arrays("test", key, fill).read("values")[0] for key in "aab"] == [
        1,
        1,
        2,
    ]
    assert [path.name for path in directory.glob("cache/test-*")] == ["test-b"]


def test_crop_replaces_the_last_one_of_its_sector(directory):
    digests = set()
    for sector, intensity in ((0, 50), (1, 100), (0, 150)):
        open_site(directory).save_crop(1, sector, np.full((32, 32, 3), intensity, np.uint8))
        digests.add(open_site(directory).photos_digest)
    crops = [photo for photo in open_site(directory).photos if photo.view == "drone"]
    assert [(crop.building_index, crop.read_image().mean()) for crop in crops] == [
        (1, 150),
        (1, 100),
    ]
    assert len(digests) == 3
    check_replaceable(directory)
