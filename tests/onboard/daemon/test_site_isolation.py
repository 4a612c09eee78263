import errno
import shutil

import numpy as np
import pytest
from samples import make_site

from pilotage.onboard.daemon import site_isolation
from pilotage.onboard.daemon.site_isolation import open_isolated_site, read_site_stamp


@pytest.fixture
def site_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return make_site(tmp_path / "site", has_map=True).directory


def read_cached_array(site):
    return site.load_cached_arrays(
        "map", "key", lambda store: store.create("a", (9000,), int).fill(7)
    ).read("a")


@pytest.mark.parametrize("max_in_memory_bytes", [0, 10**9])
def test_truncating_the_files_leaves_the_arrays_intact(
    site_directory, monkeypatch, max_in_memory_bytes
):
    monkeypatch.setattr(site_isolation, "MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    site, stamp = open_isolated_site(site_directory), read_site_stamp(site_directory)
    expected_map, features = site.map.values.copy(), read_cached_array(site)
    for path in (*site_directory.rglob("*.npy"), site_directory / "site.json"):
        path.write_bytes(b"")  # as `cp` does before it writes
    np.testing.assert_array_equal(site.map.values, expected_map)
    assert features.sum() == read_cached_array(site).sum() == 63_000
    assert read_site_stamp(site_directory) != stamp


def test_copy_is_reused_until_its_source_changes(site_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(site_isolation, "MAX_IN_MEMORY_BYTES", 0)

    def list_copies(directory):
        open_isolated_site(directory)
        return [(path, path.stat().st_ino) for path in (tmp_path / "cache").rglob("*.copy")]

    (first,) = list_copies(site_directory)
    assert list_copies(site_directory) == [first]
    make_site(site_directory, has_map=True)
    (second,) = list_copies(site_directory)
    assert second[0] != first[0]
    shutil.rmtree(site_directory)
    assert list_copies(make_site(tmp_path / "other").directory) == []


def test_full_cache_disk_maps_the_original_with_a_warning(site_directory, monkeypatch, caplog):
    def fail_to_copy(*_paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(site_isolation, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(shutil, "copyfile", fail_to_copy)
    assert open_isolated_site(site_directory).map.values.any()
    assert "stop the daemon before you overwrite it" in caplog.text
