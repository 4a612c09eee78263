"""The real daemon, in its own process and over real sockets, flying a simulated town."""

import shutil
import tempfile
import time
from bisect import bisect
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import Console

from pilotage.ground.evaluation.naming_scores import NameScore
from pilotage.ground.evaluation.position_scores import TrackScore
from pilotage.ground.live.station import Station, StationOptions
from pilotage.ground.report import draw_report
from pilotage.ground.sites.build import SiteSources, build_site
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.settings import CotSettings
from pilotage.onboard.formats.site import Site
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.result import Result
from pilotage.onboard.sinks.recording.store import create_run_directory
from pilotage.onboard.utils.progress import show_progress_bar
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.camera_server import CameraServer
from pilotage.simulator.daemon_process import DaemonProcess, write_settings
from pilotage.simulator.devices import run_devices
from pilotage.simulator.mock_autopilot.autopilot import MockAutopilot
from pilotage.simulator.mock_autopilot.scripted import ScriptedFlight
from pilotage.simulator.scene.town import FRAME, Town

_GPS_LOSS_FRACTION = 0.4  # of the flight
_START_TIMEOUT_S = 60.0
_SCORED_FRAME_COUNT = 60
_FPS, _DELAY_S = 20, 0.05
_PAGE_VIDEO = {"max_height": 360, "max_fps": 10, "bitrate_kbps": 1000}


@dataclass(frozen=True)
class Demo:
    seconds: float
    seed: int
    out: Path
    mavlink_port: int = 14550
    video_port: int = 5600
    cot: CotSettings | None = None

    def run(self) -> None:
        console = Console(highlight=False, markup=False, soft_wrap=True)
        town, run_directory = Town(self.seed), create_run_directory(self.out)
        with tempfile.TemporaryDirectory(prefix="pilotage-demo-") as scratch:
            scratch_directory = Path(scratch)
            with console.status("Building the town"):
                aircraft = Aircraft(town, FlightPlan())
                aircraft.capture_frame(0)  # compiles the renderer
                town.write_sources(scratch_directory)
            sources = SiteSources(
                (scratch_directory / "map.tif",), scratch_directory / "buildings.geojson"
            )
            site = build_site(run_directory / "site", sources, Runtime(), show_progress_bar)
            console.print(
                f"Flying for {self.seconds:g} s. "
                f"MAVLink goes to 127.0.0.1:{self.mavlink_port} and video to :{self.video_port}."
            )
            flight = ScriptedFlight(aircraft, _GPS_LOSS_FRACTION * self.seconds)
            camera = CameraServer(flight.capture_frame, _FPS, _DELAY_S)
            results = self._fly(site, flight, camera, scratch_directory, console)
            for name in ("video.mp4", "results.jsonl"):
                shutil.move(scratch_directory / "output" / "0001" / name, run_directory)
            shutil.move(scratch_directory / "daemon.log", run_directory)
            self._summarise_flight(run_directory, site, flight, camera, results, console)

    def _fly(
        self,
        site: Site,
        flight: ScriptedFlight,
        camera: CameraServer,
        scratch_directory: Path,
        console: Console,
    ) -> list[Result]:
        station = Station(site, StationOptions(site.directory.parent / "flights"))
        console.print(f"The live map is at {station.url}")
        autopilot = MockAutopilot(flight.get_status, [self.mavlink_port, station.mavlink_port])
        aircraft = flight.aircraft
        config = write_settings(
            scratch_directory,
            site.directory,
            aircraft.plan,
            camera.url,
            autopilot.companion.url,
            self.video_port,
            _DELAY_S,
            cot=self.cot and self.cot.model_dump(),
            mpegts={"url": f"udp://127.0.0.1:{station.video_port}", **_PAGE_VIDEO},
        )
        results: list[Result] = []
        with (
            run_devices(camera, autopilot, station),
            closing(DaemonProcess(config)) as daemon,
            console.status("Starting the daemon") as status,
        ):
            end_s, printed_key = time.monotonic() + _START_TIMEOUT_S, ""
            while time.monotonic() < end_s:
                time.sleep(0.1)
                read_new_results = daemon.read_new_results()
                if read_new_results and not results:
                    flight.start_s = time.monotonic()
                    end_s = flight.start_s + self.seconds
                results += read_new_results
                if read_new_results:
                    flight_s = flight.get_flight_time_s(read_new_results[-1].time_s)
                    line = _describe_result(read_new_results[-1], flight_s, aircraft)
                    status.update(line)
                    if (key := f"{flight_s // 5} {read_new_results[-1].gps}") != printed_key:
                        console.print(line)
                        printed_key = key
        if not results:
            raise PilotageError(f"the daemon gave no result in {_START_TIMEOUT_S:g} s")
        return results

    def _summarise_flight(
        self,
        run_directory: Path,
        site: Site,
        flight: ScriptedFlight,
        camera: CameraServer,
        results: list[Result],
        console: Console,
    ) -> None:
        # Each result is scored at the instant that its frame was really exposed.
        exposures_s = [
            camera.exposures_s[max(bisect(camera.exposures_s, r.time_s + _DELAY_S / 10) - 1, 0)]
            for r in results
        ]
        flight_s = np.array(list(map(flight.get_flight_time_s, exposures_s)))
        aircraft = flight.aircraft
        truth = site.frame.to_local(
            np.array([FRAME.to_lat_lon(aircraft.route.get_state(t).position) for t in flight_s])
        )
        draw_report(run_directory / "track.png", site, results, truth, "the true position")
        names = NameScore()
        for index in range(0, len(results), len(results) // _SCORED_FRAME_COUNT + 1):
            names.add(results[index].tags, aircraft.compute_labels(flight_s[index]))
        gps_loss_s = flight.start_s + _GPS_LOSS_FRACTION * self.seconds
        track_score = TrackScore.from_results(results, truth, site.frame, gps_loss_s)
        console.print(f"Position without GPS (simulated): {track_score}")
        console.print(f"Buildings (simulated): {names}")
        console.print(f"{(flight_s > 0).sum() / self.seconds:.1f} results a second")
        console.print(f"Saved video.mp4, track.png, results.jsonl and the site in {run_directory}")


def _describe_result(result: Result, flight_s: float, aircraft: Aircraft) -> str:
    position = f"no fix: {result.reason}"
    if fix := result.fix:
        error_m = np.linalg.norm(
            FRAME.to_local(np.array([fix.lat, fix.lon]))
            - aircraft.route.get_state(flight_s).position[:2]
        )
        position = f"{fix.source} fix {error_m:.1f} m off, radius {fix.radius_m:.1f} m"
    return f"{flight_s:4.0f} s  GPS {result.gps:7}  {position}  {len(result.tags)} buildings named"
