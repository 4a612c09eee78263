import os
import subprocess
import sys
from pathlib import Path

import pytest

from pilotage.onboard.errors import PilotageError
from pilotage.simulator.cli import sim

pytestmark = pytest.mark.skipif(
    subprocess.run(
        "unshare --map-root-user --net true", shell=True, capture_output=True
    ).returncode,
    reason="this system allows no network namespace",
)
OPTIONS = ["--no-outputs", "--no-buildings", "--height", "60", "--length", "300"]


def test_the_binary_sees_only_loopback_and_its_last_line_is_reported(tmp_path):
    binary = tmp_path / "arducopter"
    binary.write_text(
        f"#!{sys.executable}\nimport os, socket\n"
        "print([name for _, name in socket.if_nameindex()], os.readlink('/proc/self/ns/net'))\n"
    )
    binary.chmod(0o700)
    arguments = ["--binary", str(binary), "--defaults", os.devnull, "--out", str(tmp_path)]
    with pytest.raises(PilotageError, match=r"SITL stopped: \['lo'.*net:") as error:
        sim.main([*arguments, *OPTIONS], standalone_mode=False)
    assert str(Path("/proc/self/ns/net").readlink()) not in str(error.value)


@pytest.mark.skipif("PILOTAGE_SITL" not in os.environ, reason="PILOTAGE_SITL names no arducopter")
def test_real_ardupilot_survives_a_restart_and_lands_at_home(tmp_path):
    arguments = ["--binary", os.environ["PILOTAGE_SITL"], "--out", str(tmp_path)]
    arguments += ["--scenario", "restart", "--fault-after", "120"]
    outcome = sim.main([*arguments, *OPTIONS], standalone_mode=False)
    assert outcome.has_completed
    assert outcome.rms_m < 4
    assert outcome.landed_from_home_m < 5
