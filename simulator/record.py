"""A simulated flight as a flight directory, with its map, buildings and truth."""

from contextlib import closing
from pathlib import Path

from pilotage.ground.evaluation.labels import write_labels
from pilotage.onboard.formats.flight import FlightMetadata
from pilotage.onboard.formats.settings import Mount
from pilotage.onboard.sinks.recording.writer import RecordingWriter
from pilotage.onboard.utils.progress import Progress, report_no_progress
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.scene.town import FRAME, Town


def record_flight(
    directory: Path,
    town: Town,
    plan: FlightPlan,
    seconds: float,
    fps: float,
    progress: Progress = report_no_progress,
) -> None:
    aircraft, camera = Aircraft(town, plan), plan.camera
    town.write_sources(directory)
    mount = Mount(kind="stabilised" if plan.stabilised else "fixed", pitch_deg=plan.pitch_deg)
    truth_rows, labels = ["image,lat,lon"], {}
    with closing(RecordingWriter(directory, camera, FlightMetadata(mount=mount))) as writer:
        for index in progress(range(max(round(seconds * fps), 1)), "Frames"):
            time_s = index / fps
            name = writer.add_frame(
                aircraft.capture_frame(time_s), aircraft.sample_telemetry(time_s)
            )
            lat, lon = FRAME.to_lat_lon(aircraft.route.get_state(time_s).position)
            truth_rows.append(f"{name},{lat:.8f},{lon:.8f}")
            labels[name] = aircraft.compute_labels(time_s)
    (directory / "truth.csv").write_text("\n".join(truth_rows) + "\n")
    write_labels(directory / "boxes.coco.json", labels, camera.width, camera.height)
