import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilotage.models.dual import adaptation
from pilotage.models.dual.adaptation import (
    is_improvement,
    limit_confidence,
    predict_confidence,
    split_by_ground,
)
from pilotage.models.dual.flight_views import FlightView
from pilotage.models.dual.network import DescriptorBranch
from pilotage.models.dual.registration import VIEW_PX, RegisteredView
from pilotage.onboard.geometry.raster import Grid
from pilotage.onboard.inference.runtime import Runtime


@settings(max_examples=10)
@given(st.lists(st.tuples(*[st.integers(0, 400)] * 2), min_size=8, max_size=12, unique=True))
def test_no_ground_is_in_both_training_and_test_views(corners):
    mask = np.full((VIEW_PX, VIEW_PX), 255, np.uint8)
    # Each view carries its corner in place of an image.
    views = [FlightView(RegisteredView(c, mask, None), Grid(c[0], -c[1], 1.0)) for c in corners]
    coverage = np.zeros((2, 400 + VIEW_PX, 400 + VIEW_PX), bool)
    for covered, subset in zip(coverage, split_by_ground(views), strict=True):
        for view in subset:
            x, y = view.image
            covered[y : y + VIEW_PX, x : x + VIEW_PX] |= view.mask > 0
    assert coverage.any(axis=(1, 2)).all()
    assert not coverage.all(axis=0).any()


@pytest.mark.parametrize(
    ("gains", "expected"),
    [([2, 3, 1, 2], True), ([0, 0, 0, 0], False), ([5, -4, 3, -3], False), ([-1] * 4, False)],
)
def test_only_a_consistent_gain_is_an_improvement(gains, expected):
    before = np.full((4, 2), [10, 20])
    assert is_improvement(before, before + np.outer(gains, [1, 0])) is expected


def test_confidence_is_lowered_to_the_limit_and_never_raised():
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    branch, views = DescriptorBranch(), [RegisteredView(image, np.full((64, 64), 255, "u1"), None)]
    for limit in 0.2, 0.9:
        limit_confidence(branch, views, limit)
        assert predict_confidence(branch, views).mean() == pytest.approx(0.2, abs=1e-3)


@pytest.mark.parametrize("is_better", [True, False])
def test_only_a_better_view_branch_is_kept(
    is_better, flight, site, run_command, tmp_path, monkeypatch
):
    monkeypatch.setattr(adaptation, "is_improvement", lambda *_: is_better)
    options = ("--site", site.directory, "--out", tmp_path, "--effort", 0.003)
    output = run_command("train", "adapt", flight.directory, *options)
    assert ("Kept" in output) == is_better
    for name in ("dual_view", "dual_view.int8", "dual_map", "dual_map.int8"):
        is_changed = Runtime(tmp_path).compute_digest(name) != Runtime().compute_digest(name)
        assert is_changed == (is_better and "view" in name)


def test_a_flight_without_gps_is_refused(flight, site, run_failing_command, tmp_path):
    directory = shutil.copytree(flight.directory, tmp_path / "flight")
    header, *rows = (
        line.split(",") for line in (directory / "frames.csv").read_text().splitlines()
    )
    for row in rows:
        row[header.index("lat")] = row[header.index("lon")] = ""
    (directory / "frames.csv").write_text("".join(",".join(r) + "\n" for r in [header, *rows]))
    message = run_failing_command(
        "train", "adapt", directory, "--site", site.directory, "--out", tmp_path
    )
    assert "0 usable frames" in message
