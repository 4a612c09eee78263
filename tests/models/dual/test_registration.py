import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.models.dual.registration import (
    Encoder,
    PoseScores,
    check_windows,
    correlate_descriptors,
)

MAP_DESCRIPTORS = np.random.default_rng(0).standard_normal((8, 32, 32), np.float32)


@given(st.integers(0, 16), st.integers(0, 16))
def test_correlation_peak_gives_the_offset_to_the_map(column, row):
    view = MAP_DESCRIPTORS[:, row : row + 16, column : column + 16]
    scores = correlate_descriptors(view, MAP_DESCRIPTORS)
    index, offset_m = PoseScores([], np.stack([0 * scores, scores]), np.zeros(2), 0.5).find_peak()
    assert (index, *offset_m) == (1, 2 * (column - 8), 2 * (8 - row))


@pytest.mark.parametrize(("error_px", "expected"), [(0, True), (16, True), (20, False)])
def test_windows_are_correct_within_16_px(error_px, expected):
    view = MAP_DESCRIPTORS[:, 2:18, 6:22].copy()
    view[:, 0, 0] = 0  # makes one of the four windows incomplete
    is_correct = check_windows(view, MAP_DESCRIPTORS, 32, np.array([24 + error_px, 8]))
    assert is_correct.tolist() == [expected] * 3


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda grey: cv2.merge([grey] * 3), id="grey"),
        pytest.param(lambda grey: cv2.applyColorMap(grey, cv2.COLORMAP_TURBO), id="palette"),
    ],
)
def test_shipped_weights_match_single_band_views(convert, town):
    encoder, map_image = Encoder(), np.ascontiguousarray(town.satellite.values[500:884, 500:884])
    grey = cv2.cvtColor(map_image[64:288, 96:320], cv2.COLOR_BGR2GRAY)
    view = encoder.encode_view(convert(grey), np.full_like(grey, 255))
    assert check_windows(view, encoder.encode_map(map_image), 64, np.array([96, 64])).mean() > 0.9
