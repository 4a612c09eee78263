import struct

import av
import numpy as np
import pytest
from videos import write_video

from pilotage.ground.flights.video import VideoReader
from pilotage.onboard.errors import PilotageError

GRADIENT = np.dstack([np.add.outer(np.arange(64), 2 * np.arange(96)).astype(np.uint8)] * 3)


def pack_display_matrix(a, b, c, d):
    return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)


def write_counting_video(path):
    write_video(
        path, [np.full_like(GRADIENT, 8 * index) for index in range(30)], np.arange(30) / 10
    )
    return path


@pytest.mark.parametrize(
    ("matrix", "quarter_turns", "is_mirrored"),
    [
        ((1, 0, 0, 1), 0, False),
        ((0, -1, 1, 0), 1, False),
        ((-1, 0, 0, -1), 2, False),
        ((0, 1, -1, 0), -1, False),
        ((-1, 0, 0, 1), 0, True),
    ],
)
def test_frames_are_as_displayed(tmp_path, matrix, quarter_turns, is_mirrored):
    write_video(path := tmp_path / "video.mp4", [GRADIENT] * 2, [0, 1])
    head, _, tail = path.read_bytes().rpartition(pack_display_matrix(1, 0, 0, 1))
    path.write_bytes(head + pack_display_matrix(*matrix) + tail)
    video = VideoReader(path)
    expected = np.fliplr(GRADIENT) if is_mirrored else np.rot90(GRADIENT, quarter_turns)
    assert (video.size, video.quarter_turns) == (expected.shape[1::-1], quarter_turns)
    assert video.read_frame(1) == pytest.approx(expected, abs=10)
    assert video.read_frame(1, video.size[0] // 2) == pytest.approx(expected[::2, ::2, 0], abs=10)
    with av.open(path) as container:  # FFmpeg's own reading of the matrix
        assert (
            is_mirrored
            or (next(container.decode(video=0)).rotation - 90 * quarter_turns) % 360 == 0
        )


def test_frames_are_read_in_any_order_and_at_a_lower_rate(tmp_path):
    video = VideoReader(write_counting_video(tmp_path / "video.mp4"))
    assert [round(video.read_frame(i).mean() / 8) for i in (5, 5, 29, 3)] == [5, 5, 29, 3]
    assert video.select_indices(1) == [0, 10, 20]


def test_stream_truncated_at_both_ends_is_decoded(tmp_path):
    content = write_counting_video(path := tmp_path / "video.ts").read_bytes()
    path.write_bytes(content[188 * 12 : -300])
    video = VideoReader(path)
    frames = [video.read_frame(index) for index in range(len(video.times_s))]
    counts = [round(frame.mean() / 8) for frame in frames[:-2]]
    assert counts == list(range(10, 10 + len(counts)))
    assert len(counts) > 10


def test_unrecognised_file_is_refused(tmp_path):
    (tmp_path / "video.mp4").write_bytes(bytes(5000))
    with pytest.raises(PilotageError, match="not a readable video"):
        VideoReader(tmp_path / "video.mp4")
