"""The command in a flight-only installation, where the `ground` extra is missing."""

import ast
import re
import subprocess
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WITHOUT_GROUND_LIBRARIES = """
import sys
sys.modules.update(dict.fromkeys("matplotlib numba pyogrio rasterio requests rich torch".split()))
import pilotage.__main__
"""


def run_flight_only(*arguments):
    command = [sys.executable, "-c", WITHOUT_GROUND_LIBRARIES, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_help_lists_every_command():
    output = run_flight_only("--help").stdout
    assert all(f"\n  {name} " in output for name in ("benchmark", "doctor", "run", "site"))


@pytest.mark.parametrize("arguments", [("site", "build", "s", "--map", "m.tif"), ("demo",)])
def test_ground_command_says_what_to_install(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tif").touch()
    process = run_flight_only(*arguments)
    assert process.returncode == 1
    assert re.fullmatch(r"Error: this command needs \w+, .*'\.\[ground\]'\n", process.stderr)


def test_required_dependencies_are_exactly_what_flight_code_imports():
    modules = set()
    for path in (ROOT / "onboard").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.partition(".")[0])
    # Imported on demand: the runtime, and ground commands' progress bars.
    modules -= {*sys.stdlib_module_names, "pilotage", "onnxruntime", "rich"}
    distributions = packages_distributions()
    imported = {distributions[module][0].lower() for module in modules}
    block = re.search(
        r"^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text(), re.S | re.M
    )
    required = {name.lower() for name in re.findall(r'"([\w-]+)', block[1])}
    assert required == imported | {"pyserial"}  # pymavlink opens serial ports with it
