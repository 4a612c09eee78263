"""The daemon process with its threads and sockets, in real time.

Each step waits for a condition with a long timeout, so a loaded machine only slows it.
"""

import json
import shutil
import socket
import time
from contextlib import closing

from network import UdpListener, decode_rtp, wait_until
from samples import make_site

from benchmarks.faults import Fault, FaultRig, FaultyVehicle
from pilotage.onboard.formats.flight import read_flight
from pilotage.onboard.formats.site import open_site
from pilotage.onboard.sinks.video.writer import VideoWriter
from pilotage.simulator.daemon_process import DaemonProcess, write_settings
from pilotage.simulator.devices import run_devices

# Adds a sink that always fails, and keeps results from expiring on a loaded machine.
PRELUDE = """
from pilotage.onboard.daemon import inference_worker, mailbox
mailbox.FRESH_S = inference_worker._CAMERA_TIMEOUT_S = 60
from pilotage.onboard.sinks.registry import SINK_FACTORIES
class FailingSink:
    def write(self, stamped):
        raise ValueError("injected")
    def close(self):
        pass
SINK_FACTORIES["test sink"] = lambda context: FailingSink()
"""


def copy_site_with_emoji_names(site, directory):
    path = shutil.copytree(site.directory, directory) / "buildings.json"
    buildings = json.loads(path.read_text())
    path.write_text(json.dumps([b | {"name": f"🏥 {b['name']}"} for b in buildings]))
    return open_site(directory)


def test_fixes_resume_after_every_process_failure(town, site, tmp_path, monkeypatch):
    site_copy, video = copy_site_with_emoji_names(site, tmp_path / "site"), UdpListener()
    rig = FaultRig(tmp_path, FaultyVehicle(town, 0.5), site_copy, 3, video={"port": video.port})
    with closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as systemd:
        systemd.bind(address := f"\0pilotage-test-{time.monotonic_ns()}")
        systemd.settimeout(120)
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + address[1:])
        with run_devices(video), rig.run_daemon(PRELUDE):
            assert systemd.recv(99) == b"READY=1"
            assert "rpn runs on" in rig.read_log()  # the watchdog starts after the models load
            assert [systemd.recv(99) for _ in range(2)] == [b"WATCHDOG=1"] * 2

            wait_until(lambda: "test sink failed; restarting" in rig.read_log())
            wait_until(lambda: any(result.tags for result in rig.daemon.read_new_results()))
            rig.wait_for_fix()

            rig.vehicle.faults.add(Fault.INFERENCE_FAILING)
            wait_until(lambda: "inference failed" in rig.read_log())
            rig.vehicle.faults.clear()
            rig.wait_for_fix()

            for path in site_copy.directory.rglob("*.npy"):
                path.write_bytes(b"")  # as `cp` does before it writes
            rig.wait_for_fix()
            shutil.copytree(site.directory, site_copy.directory, dirs_exist_ok=True)

            assert "video failed" not in rig.read_log()
            frames = wait_until(lambda: decode_rtp(video.packets[len(video.packets) // 2 :]))
            assert (frames[-1].width, frames[-1].height) == (640, 360)

            rig.daemon.kill_and_restart()
            rig.wait_for_fix()
    assert rig.daemon.process.returncode == 0
    assert max(rig.fixes.errors_m) < 15
    assert any(o.frame is not None for o in read_flight(rig.daemon.output))  # cut by the kill


def test_daemon_exits_with_0_when_its_video_file_ends(aircraft, tmp_path):
    with closing(VideoWriter.open_file(tmp_path / "in.mp4", (960, 540))) as writer:
        for index in range(3):
            writer.write(aircraft.capture_frame(index), index / 10)
    with run_devices(mavlink_listener := UdpListener(), video := UdpListener()):
        site, link_url = make_site(tmp_path / "site"), f"udpout:127.0.0.1:{mavlink_listener.port}"
        path = write_settings(
            tmp_path, site.directory, aircraft.plan, "in.mp4", link_url, video.port
        )
        with closing(DaemonProcess(path)) as daemon:
            assert daemon.process.wait(120) == 0, daemon.log.read_text()
        assert wait_until(lambda: mavlink_listener.list_messages(100))


def test_start_up_errors_are_one_line(run_failing_command, aircraft, site, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)

    def run_daemon(camera_source, link_url):
        path = write_settings(
            tmp_path, site.directory, aircraft.plan, camera_source, link_url, video.port
        )
        return run_failing_command("run", "--config", path)

    with run_devices(video := UdpListener()), socket.socket(type=socket.SOCK_DGRAM) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        assert f"udpin:{address} is in use" in run_daemon("/dev/no-camera", f"udpin:{address}")
        assert "gone.mp4: no such video file" in run_daemon("gone.mp4", f"udpout:{address}")
    assert "gone.yaml: No such file" in run_failing_command(
        "run", "--config", tmp_path / "gone.yaml"
    )
