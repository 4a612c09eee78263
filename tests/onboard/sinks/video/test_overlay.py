import cv2
import numpy as np
from samples import CAMERA, make_result, make_tag

from pilotage.onboard.geolocation.camera_state import Mark
from pilotage.onboard.sinks.video.overlay import Overlay

FRAME_IMAGE = np.zeros((360, 640, 3), np.uint8)


def test_a_new_label_neither_covers_nor_moves_an_old_one():
    overlay, tag = Overlay(CAMERA, 720), make_tag("a")
    alone = overlay.annotate_frame(FRAME_IMAGE, make_result(0, tags=[tag]))
    both = overlay.annotate_frame(FRAME_IMAGE, make_result(0, tags=[make_tag("b", "Library"), tag]))
    assert np.array_equal(alone[100:118, 100:130], both[100:118, 100:130])
    assert alone[100:118, 100:130].any()
    assert both.sum() > alone.sum()
    assert not FRAME_IMAGE.any()


def test_a_mark_is_drawn_at_its_pixel_even_at_the_border():
    pixels = [None, (0, 0), (639, 359), (-40, 900), (300, 200)]
    marks = [Mark(n, 0, 1, 2, 5, pixel) for n, pixel in enumerate(pixels)]
    image = Overlay(CAMERA, 720).annotate_frame(FRAME_IMAGE, make_result(0, marks=marks))
    is_magenta = cv2.inRange(image, (200, 90, 200), (255, 160, 255))
    assert is_magenta[198:203, 298:303].any()
    assert not is_magenta[230:300].any()
