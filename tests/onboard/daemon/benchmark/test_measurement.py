import re

from pilotage.onboard.daemon.benchmark.measurement import describe_temperature, read_temperatures


def test_command_reports_a_flight_that_matches_its_map(run_command):
    output = run_command("benchmark", "--seconds", 0)
    assert "1 of 1280x720, 1 with a map fix" in output
    assert "dual_view: CPUExecutionProvider" in output
    assert re.search(r"frame rate +[\d.]+ frames/s\nlatency +median .*\ntemperature", output)


def test_hottest_readable_zone_is_reported(tmp_path):
    zones = [("cpu-thermal", "51250"), ("gpu-thermal", "48000"), ("cv0", "-256000"), ("cv1", "")]
    for index, (name, millidegrees) in enumerate(zones):
        (zone := tmp_path / f"thermal_zone{index}").mkdir()
        (zone / "type").write_text(f"{name}\n")
        (zone / "temp").write_text(f"{millidegrees}\n")
    before = read_temperatures(tmp_path)
    assert before == {"cpu-thermal": 51.25, "gpu-thermal": 48}
    description = describe_temperature(before, before | {"gpu-thermal": 71})
    assert description == "48 C at the start, 71 C at the end (gpu-thermal)"
    assert describe_temperature({}, {}) == "no sensor"
