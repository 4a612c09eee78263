import numpy as np

from pilotage.onboard.camera.freeze import FreezeGuard

STILL, OTHER = np.random.default_rng(0).integers(0, 256, (2, 180, 320, 3), np.uint8)


def test_frozen_image_stays_frozen_through_keyframe_noise():
    images = [STILL] * 20 + [STILL ^ 1, STILL ^ 1, OTHER]
    assert list(map(FreezeGuard().is_new, images)) == [True] + [False] * 21 + [True]


def test_hovering_camera_at_half_the_stream_rate_is_live():
    images = [STILL ^ (index // 2 % 2) for index in range(30)]
    assert list(map(FreezeGuard().is_new, images))[10:] == [True, False] * 10
