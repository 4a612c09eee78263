"""Tags and unnamed boxes on the video."""

import shutil
import subprocess

import numpy as np
import pytest

from pilotage.onboard.result import GpsState, Result, Tag, UnnamedBox
from pilotage.onboard.sinks.video.image_motion import ImageMotionEstimator
from pilotage.onboard.sinks.video.overlay import Overlay
from pilotage.onboard.sinks.video.text_rendering import WHITE, render_label

BOX = (400, 200, 500, 300)


def test_boxes_move_with_the_image_between_inferences(aircraft):
    estimator, frame = ImageMotionEstimator(aircraft.plan.camera), aircraft.capture_frame(0)
    for step in range(4):
        estimator.add_frame(np.roll(frame, (5 * step, -10 * step), axis=(0, 1)), step / 30)
    tags, unnamed = [Tag("a", "Hall", 0, 0, BOX, 1, 0, 0, {})], [UnnamedBox(BOX, 0.6)]
    moved = estimator.propagate_result(
        Result("f", 1 / 30, GpsState.GOOD, tags=tags, unnamed=unnamed)
    )
    assert moved.tags[0].box == moved.unnamed[0].box == pytest.approx((380, 210, 480, 310), abs=2)


def test_an_unnamed_box_is_drawn_without_a_label(aircraft):
    result = Result("f", 0, GpsState.GOOD, unnamed=[UnnamedBox(BOX, 0.6)])
    image = Overlay(aircraft.plan.camera, 540).annotate_frame(
        np.zeros((540, 960, 3), np.uint8), result
    )
    assert tuple(image[200, 450]) == WHITE
    assert image[150:350].any(axis=2).sum() == 400


def test_chinese_names_are_drawn_as_themselves():
    if not (shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=zh-tw"])):
        pytest.skip("no Chinese font is installed")
    # A font without these characters would draw the same placeholder glyphs for both.
    first, second = (render_label(name, 20, (0, 0, 0), WHITE) for name in ("工程館", "圖書室"))
    assert not np.array_equal(first, second)
