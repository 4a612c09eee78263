"""`pilotage run`, `doctor` and `benchmark`."""

import gc
import logging
import signal
import sys
import threading
from pathlib import Path

import click

# At the default threshold, the collector takes a tenth of the start-up and pauses frames.
_GC_THRESHOLD = 100_000
# Localization releases the interpreter lock hundreds of times a frame, and waits this long for it.
_SWITCH_INTERVAL_S = 0.0005

_config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    default="/etc/pilotage/pilotage.yaml",
    show_default=True,
    help="The settings file.",
)


def stop_on_signal() -> threading.Event:
    stop = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop.set())
    return stop


@click.command()
@_config_option
def run(config: Path) -> None:
    """Run the daemon on a live camera and autopilot."""
    gc.set_threshold(_GC_THRESHOLD)
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    from pilotage.onboard.daemon.service import Daemon
    from pilotage.onboard.formats.settings import Settings
    from pilotage.onboard.formats.yaml_files import read_yaml

    logging.getLogger("pilotage").setLevel(logging.INFO)
    stop = stop_on_signal()
    Daemon(read_yaml(config, Settings), config.parent).run(stop)


@click.command()
@_config_option
def doctor(config: Path) -> None:
    """Check the site, networks, camera, autopilot and disk. Stop the service first."""
    from pilotage.onboard.daemon.doctor.checks import run_checks
    from pilotage.onboard.formats.settings import Settings
    from pilotage.onboard.formats.yaml_files import read_yaml

    logging.getLogger("pilotage").setLevel(logging.ERROR)  # the findings repeat the warnings
    failure_count = 0
    for finding in run_checks(read_yaml(config, Settings), config.parent):
        click.echo(finding)
        failure_count += bool(finding.remedy and finding.is_fatal)
    if failure_count:
        raise click.ClickException(f"{failure_count} of the checks failed")


@click.command()
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="A settings file, for its camera and inference settings.  [default: a 720p camera]",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=30.0,
    show_default=True,
    help="The duration of the measurement. Use 600 to see the temperature settle.",
)
def benchmark(config: Path | None, seconds: float) -> None:
    """Measure this computer's frame rate, latency and temperature on a generated flight."""
    from pilotage.onboard.daemon.benchmark.measurement import measure_pipeline
    from pilotage.onboard.formats.camera_file import read_camera
    from pilotage.onboard.formats.settings import InferenceSettings, Settings
    from pilotage.onboard.formats.yaml_files import read_yaml
    from pilotage.onboard.geometry.camera import Camera
    from pilotage.onboard.utils.thread_pools import limit_thread_pools

    limit_thread_pools()
    camera, inference = Camera.from_hfov(1280, 720, 72), InferenceSettings()
    if config:
        settings = read_yaml(config, Settings)
        camera, inference = read_camera(settings.camera.calibration), settings.inference
    for name, value in measure_pipeline(camera, inference, seconds):
        click.echo(f"{name:13}{value}")
