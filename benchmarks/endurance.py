"""How soon the daemon process has a fix after each fault, and whether it degrades in an hour."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import SCRATCH, build_town_site, read_resident_mb, run_cases
from benchmarks.faults import Fault, FaultRig, FaultyVehicle
from pilotage.simulator.scene.town import Town

_FAULT_DURATION_S = 6
_RESTART_COUNT = 5
_SOAK_MINUTES, _REPORT_MINUTES = 60, 10


def _create_rig(fps: float) -> FaultRig:
    town, directory = Town(130), Path(tempfile.mkdtemp(dir=SCRATCH))
    return FaultRig(directory, FaultyVehicle(town), build_town_site(town, with_buildings=True), fps)


def restart() -> None:
    """From starting the process, after a kill -9 in flight, until a fix reaches the ground."""
    with (rig := _create_rig(10)).run_daemon():
        rig.wait_for_fix()
        durations_s = []
        for _ in range(_RESTART_COUNT):
            time.sleep(1)
            rig.daemon.kill()
            rig.daemon.restart()
            durations_s.append(rig.wait_for_fix())
    print(
        f"restart to first fix: median {np.median(durations_s):.2f} s, worst {max(durations_s):.2f}"
    )


def recovery() -> None:
    with (rig := _create_rig(10)).run_daemon():
        for fault in Fault:
            rig.wait_for_fix()
            rig.vehicle.faults.add(fault)
            time.sleep(_FAULT_DURATION_S)
            rig.vehicle.faults.clear()
            print(f"{fault}: a fix {rig.wait_for_fix():.1f} s after it ends", flush=True)


def soak() -> None:
    with (rig := _create_rig(4)).run_daemon():
        rig.wait_for_fix()
        fixes = rig.fixes
        for minutes in range(_REPORT_MINUTES, _SOAK_MINUTES + 1, _REPORT_MINUTES):
            first = len(fixes.errors_m)
            time.sleep(60 * _REPORT_MINUTES)
            period = slice(first, len(fixes.exposure_times_s))
            ages_s = np.subtract(fixes.arrival_times_s[period], fixes.exposure_times_s[period])
            median_ms, p95_ms = 1000 * np.percentile(ages_s, [50, 95])
            print(
                f"{minutes} min: {read_resident_mb(rig.daemon.process.pid):.0f} MB; "
                f"fixes reach the ground {median_ms:.0f} ms old (p95 {p95_ms:.0f}); "
                f"worst error {max(fixes.errors_m[period]):.1f} m",
                flush=True,
            )


if __name__ == "__main__":
    run_cases(restart, recovery, soak)
