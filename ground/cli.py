"""`pilotage replay` and `evaluate`."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click

from pilotage.ground.outputs import check_distinct_paths, check_figure_suffix
from pilotage.onboard.formats.settings import MountKind
from pilotage.onboard.utils.atomic import replace_atomically
from pilotage.onboard.utils.progress import show_progress_bar

PATH = click.Path(path_type=Path)
weights_option = click.option("--weights", type=PATH, help="A directory of your own ONNX weights.")
_scoring_option = click.option(
    "--scoring",
    type=click.Choice(["fused", "paper"]),
    default="fused",
    help="How names are chosen.",
)


@click.command()
@click.argument("directory", metavar="FLIGHT", type=PATH)
@click.option(
    "--site", "site_directory", type=PATH, required=True, help="From `pilotage site build`."
)
@click.option("--out", type=PATH, required=True, help="The results, one JSON line a frame.")
@click.option("--video", type=PATH, help="Also write an annotated .mp4, or .ts with KLV.")
@click.option("--report", type=PATH, help="Also draw the track and its error, as PNG, PDF or SVG.")
@click.option("--gps-off-at", type=float, metavar="SECONDS", help="Hide GPS from this time_s on.")
@click.option("--telemetry", type=PATH, help="A video's .srt, .tlog, .bin or .ulg.")
@click.option("--camera", type=PATH, help="A calibration, in place of the flight's own.")
@click.option("--pitch", type=click.FloatRange(-90, 30), help="The camera's; -90 is down.")
@click.option("--yaw", type=click.FloatRange(-360, 360), help="A constant heading, in degrees.")
@click.option("--height", type=click.FloatRange(1, 10_000), help="Constant metres above take-off.")
@click.option("--takeoff-altitude", type=float, help="Metres, if only altitude is logged.")
@click.option("--mount", type=click.Choice(get_args(MountKind)), help="With an autopilot's log.")
@click.option("--video-start", type=float, help="Seconds into the log at the video's first frame.")
@click.option("--system-id", type=click.IntRange(1, 255), help="One of a .tlog's vehicles.")
@click.option("--gimbal-id", type=click.IntRange(1, 255), help="One of a log's gimbals.")
@click.option("--fps", type=click.FloatRange(0.01), help="Take at most so many frames of a video.")
@click.option("--keep-crops", is_flag=True, help="Add crops of named buildings to the site.")
@_scoring_option
@weights_option
def replay(
    directory: Path,
    site_directory: Path,
    out: Path,
    video: Path | None,
    report: Path | None,
    gps_off_at: float | None,
    keep_crops: bool,
    scoring: str,
    weights: Path | None,
    **overrides: Any,
) -> None:
    """Run a flight through Pilotage: a recording, a directory of photos, or a video."""
    from pilotage.ground.evaluation.position_scores import TrackScore, get_logged_positions
    from pilotage.ground.flights.opening import list_source_files, open_flight
    from pilotage.ground.flights.overrides import ReplayOverrides
    from pilotage.ground.replay import measure_map_agreement, replay_flight, summarise_results
    from pilotage.onboard.formats.site import open_site
    from pilotage.onboard.identification.crops import CropCollector
    from pilotage.onboard.identification.identifier import SCORINGS
    from pilotage.onboard.inference.runtime import Runtime
    from pilotage.onboard.pipeline import Pipeline
    from pilotage.onboard.sinks.video.klv import pack_local_set
    from pilotage.onboard.sinks.video.overlay import Overlay
    from pilotage.onboard.sinks.video.writer import VideoWriter
    from pilotage.onboard.utils.thread_pools import limit_thread_pools

    limit_thread_pools()
    if keep_crops and scoring == "paper":
        raise click.UsageError("--keep-crops needs the probabilities of --scoring fused")
    if report:
        check_figure_suffix(report)
    site, runtime = open_site(site_directory), Runtime(weights)
    score_on_map = partial(measure_map_agreement, site, runtime)
    logged = open_flight(directory, ReplayOverrides(**overrides), score_on_map, show_progress_bar)
    inputs = [directory, overrides["telemetry"], overrides["camera"], *site_directory.iterdir()]
    check_distinct_paths((out, video, report), [*inputs, *list_source_files(logged)])
    for note in logged.notes:
        click.echo(note, err=True)
    flight = logged if gps_off_at is None else logged.drop_gps_from(gps_off_at)
    pipeline = Pipeline(site, flight.camera, runtime, SCORINGS[scoring])
    overlay, results = Overlay(flight.camera, 1080, site), []
    crop_collector = CropCollector(site, flight.camera)
    reference = get_logged_positions(logged, site.frame)
    with ExitStack() as stack:
        staged_report = report and stack.enter_context(replace_atomically(report))
        file = stack.enter_context(
            stack.enter_context(replace_atomically(out)).open("w", encoding="utf-8")
        )
        writer = video and stack.enter_context(
            closing(
                VideoWriter.open_file(stack.enter_context(replace_atomically(video)), overlay.size)
            )
        )
        for frame, result in replay_flight(
            flight, pipeline, show_progress_bar, is_full_size=bool(video or keep_crops)
        ):
            print(result.to_json(), file=file)
            results.append(result)
            if keep_crops and frame is not None:
                crop_collector.add_result(result, frame)
            if writer and frame is not None:
                klv_packet = pack_local_set(
                    result.camera, result.time_s + (flight.start_time_utc_s or 0)
                )
                writer.write(overlay.annotate_frame(frame, result), result.time_s, klv_packet)
        if staged_report:
            from pilotage.ground.report import draw_report

            draw_report(staged_report, site, results, reference, "logged GPS")

    if keep_crops:
        click.echo(f"{crop_collector.save_crops()} crops added to {site_directory}", err=True)
    for line in summarise_results(results):
        click.echo(line, err=True)
    if gps_off_at is not None:
        score = TrackScore.from_results(results, reference, site.frame, gps_off_at)
        click.echo(f"Without GPS, against the logged GPS: {score}", err=True)


@click.command()
@click.argument("path", metavar="DATASET", type=PATH)
@click.option(
    "--site", "site_directory", type=PATH, help="Also score names, for a flight or Drone-BR."
)
@click.option(
    "--albums",
    "is_photo_collection",
    is_flag=True,
    help="DATASET holds a folder of photos for each building.",
)
@_scoring_option
@weights_option
def evaluate(
    path: Path,
    site_directory: Path | None,
    is_photo_collection: bool,
    scoring: str,
    weights: Path | None,
) -> None:
    """Score the naming networks on a COCO file, or a flight, Drone-BR or Drone-BD folder."""
    from pilotage.ground.evaluation.evaluate import evaluate_boxes, evaluate_photo_collections
    from pilotage.onboard.formats.site import open_site
    from pilotage.onboard.identification.identifier import SCORINGS
    from pilotage.onboard.inference.runtime import Runtime

    if is_photo_collection:
        click.echo(evaluate_photo_collections(path, Runtime(weights), show_progress_bar))
        return
    site = open_site(site_directory) if site_directory else None
    for line in evaluate_boxes(path, site, Runtime(weights), SCORINGS[scoring], show_progress_bar):
        click.echo(line)
