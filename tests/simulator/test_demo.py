"""The demo is the real-time test: the daemon's process, threads and sockets."""

from network import UdpListener, decode_rtp

from pilotage.onboard.formats.settings import CotSettings
from pilotage.onboard.formats.site import open_site
from pilotage.simulator.demo import Demo
from pilotage.simulator.devices import run_devices


def test_the_demo_streams_every_output_and_keeps_its_files(tmp_path, capsys):
    telemetry, video, cot = UdpListener(), UdpListener(), UdpListener()
    with run_devices(telemetry, video, cot):
        cot_settings = CotSettings(url=f"udp://127.0.0.1:{cot.port}")
        Demo(8, 1, tmp_path, telemetry.port, video.port, cot_settings).run()
    assert "Position without GPS (simulated):" in capsys.readouterr().out
    names = {path.name for path in tmp_path.glob("0001/*")}
    assert {"video.mp4", "track.png", "results.jsonl", "daemon.log"} <= names
    assert open_site(tmp_path / "0001" / "site").buildings
    assert {"HEARTBEAT", "GLOBAL_POSITION_INT"} <= {
        m.get_type() for m in telemetry.list_messages(1)
    }
    assert "STATUSTEXT" in {message.get_type() for message in telemetry.list_messages(100)}
    assert decode_rtp(video.packets[-400:])[-1].width == 960
    assert any(b"<event" in packet for packet in cot.packets)


def test_a_malformed_cot_url_is_refused(run_failing_command, tmp_path):
    assert "udp://HOST:PORT" in run_failing_command("demo", "--cot", "nonsense", "--out", tmp_path)
