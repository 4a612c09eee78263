"""Any of the forms in which users have a flight."""

from pathlib import Path
from typing import TYPE_CHECKING

from pilotage.ground.flights.overrides import ReplayOverrides
from pilotage.ground.flights.photos import open_photo_flight
from pilotage.ground.importers.images import list_images
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.camera_file import read_camera
from pilotage.onboard.formats.flight import METADATA_FILE, Flight, read_flight
from pilotage.onboard.utils.progress import Progress, report_no_progress

if TYPE_CHECKING:
    from pilotage.ground.flights.logged_video import MapScorer

_TELEMETRY_SUFFIXES = (".srt", ".bin", ".ulg", ".tlog")  # in order of preference


def _list_telemetry_files(video_path: Path) -> list[Path]:
    """The subtitles and logs beside a video that have its name, in any letter case."""
    paths = {path.name.lower(): path for path in sorted(video_path.parent.iterdir())}
    names = (video_path.stem.lower() + suffix for suffix in _TELEMETRY_SUFFIXES)
    return [paths[name] for name in names if name in paths]


def list_source_files(flight: Flight) -> list[Path]:
    """The files that an opened flight may consist of."""
    directory = flight.directory
    if not directory.is_dir():
        return _list_telemetry_files(directory)
    paths = [directory / name for name in ("frames.csv", "camera.yaml", METADATA_FILE)]
    return paths + list_images(directory) + [directory / "frames" / name for name, _ in flight.rows]


def _open_video_flight(
    path: Path, overrides: ReplayOverrides, score_on_map: "MapScorer | None", progress: Progress
) -> Flight:
    # These imports take 0.7 s, mostly for scipy.signal, and only videos need them.
    from pilotage.ground.flights.logged_video import open_logged_flight
    from pilotage.ground.flights.logs.reading import read_flight_log
    from pilotage.ground.flights.srt import parse_cues, read_srt
    from pilotage.ground.flights.subtitled_video import open_subtitled_flight
    from pilotage.ground.flights.video import VideoReader

    video = VideoReader(path)
    source = overrides.telemetry or next(iter(_list_telemetry_files(path)), None)
    if source is None and not video.cues:
        raise PilotageError(
            f"{path} has no subtitle track, and no .srt, .tlog, .bin or .ulg of the same name: "
            "name one with --telemetry"
        )
    if source and source.suffix.lower() != ".srt":
        flight_log = read_flight_log(source, overrides)
        return open_logged_flight(video, flight_log, overrides, score_on_map, progress)
    records = read_srt(source) if source else parse_cues(path, video.cues)
    return open_subtitled_flight(video, source or path, records, overrides, progress)


def open_flight(
    path: Path | str,
    overrides: ReplayOverrides | None = None,
    score_on_map: "MapScorer | None" = None,
    progress: Progress = report_no_progress,
) -> Flight:
    """Open a flight directory, a directory of photos, or a video with its telemetry."""
    path, overrides = Path(path), overrides or ReplayOverrides()
    if not path.is_dir():
        if path.suffix.lower() in _TELEMETRY_SUFFIXES:
            raise PilotageError(
                f"{path} has no images: name the video, and this file with --telemetry"
            )
        return _open_video_flight(path, overrides, score_on_map, progress)
    if not (path / "frames.csv").exists():
        if photos := list_images(path):
            return open_photo_flight(path, photos, overrides)
        raise PilotageError(f"{path} holds no frames.csv and no photos: name their own directory")
    if overrides != ReplayOverrides(camera=overrides.camera):
        raise PilotageError(
            f"{path} has its poses in frames.csv: of the flight options, only --camera applies"
        )
    return read_flight(path, read_camera(overrides.camera) if overrides.camera else None)
