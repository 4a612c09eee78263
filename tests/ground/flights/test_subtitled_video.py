"""Videos with telemetry in their subtitles."""

import numpy as np
import pytest
from videos import write_video

from pilotage.ground.flights.opening import open_flight
from pilotage.ground.flights.overrides import ReplayOverrides
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.geometry.pose import wrap_deg

POSITION = "[focal_len: 23.80] [latitude: {0.gps.lat:.7f}] [longitude: {0.gps.lon:.7f}] "
HEIGHT = "[rel_alt: {0.height_m:.1f} abs_alt: 9] "
GIMBAL = "[gb_yaw: {0.attitude.yaw_deg:.1f} gb_pitch: -50.0 gb_roll: 0.0] "
MINI = "GPS ({0.gps.lon:.4f}, {0.gps.lat:.4f}, 17), D 21.21m, H {0.height_m:.2f}m, H.S n/a "
TIMES_S = np.arange(0, 11.5, 0.5)


@pytest.fixture(scope="module")
def frames(aircraft):
    return [aircraft.capture_frame(time_s) for time_s in TIMES_S]


@pytest.fixture
def make_video(aircraft, frames, tmp_path):
    def write_files(template, is_embedded=False):
        cues = [template.format(aircraft.sample_telemetry(second)) for second in range(12)]
        write_video(tmp_path / "DJI_1.MP4", frames, TIMES_S, cues if is_embedded else ())
        if not is_embedded:
            blocks = (
                f"{n}\n00:00:{n:02},000 --> 00:00:{n:02},999\n{c}\n" for n, c in enumerate(cues)
            )
            (tmp_path / "dji_1.SRT").write_text("\n".join(blocks), newline="\r\n")
        return tmp_path / "DJI_1.MP4"

    return write_files


def test_subtitled_video_is_replayed_and_its_inputs_are_protected(
    run_command, run_failing_command, make_video, site, tmp_path
):
    video = make_video(POSITION + HEIGHT + GIMBAL)
    command = "replay", video, "--site", site.directory, "--out"
    output = run_command(*command, tmp_path / "out", "--fps", 1, "--gps-off-at", 9)
    assert "against the logged GPS: map fix on 100% of 3" in output
    assert "would be overwritten" in run_failing_command(*command, tmp_path / "dji_1.SRT")
    (tmp_path / "dji_1.SRT").unlink()
    assert "--telemetry" in run_failing_command(*command, tmp_path / "out")


def test_subtitle_track_is_interpolated_to_each_frame(make_video, aircraft):
    flight = open_flight(make_video(POSITION + HEIGHT + GIMBAL, is_embedded=True))
    assert [sample.time_s for _, sample in flight.rows] == TIMES_S.tolist()
    for _, sample in flight.rows:
        assert sample.gps == pytest.approx(aircraft.sample_telemetry(sample.time_s).gps, abs=5e-6)


def test_missing_height_names_a_remedy_that_works(make_video):
    video = make_video(POSITION + GIMBAL)
    with pytest.raises(PilotageError, match=r"lacks the height above take-off \(--height"):
        open_flight(video)
    assert {s.height_m for _, s in open_flight(video, ReplayOverrides(height=90)).rows} == {90}


def test_pitch_and_yaw_come_from_image_motion(make_video, aircraft):
    flight = open_flight(make_video(MINI))
    assert len(flight) == len(TIMES_S)
    assert "rounded to 11 m" in flight.notes[0]
    for _, sample in flight.rows:
        expected = aircraft.get_camera_pose(sample.time_s).attitude
        assert abs(wrap_deg(sample.attitude.yaw_deg - expected.yaw_deg)) < 10
        assert abs(sample.attitude.pitch_deg - expected.pitch_deg) < 10


def test_stationary_video_needs_its_angles(make_video):
    with pytest.raises(PilotageError, match=r"\(--pitch\) and its heading \(--yaw"):
        open_flight(make_video("[latitude: 1.25] [longitude: 2.5] " + HEIGHT))
