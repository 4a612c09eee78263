import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
DIRECTORIES = ("api", "onboard", "ground", "calibration", "simulator", "models")


def test_the_wheel_holds_every_file_under_one_import_name(tmp_path):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "runs", "build", "*.egg-info")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    expected = {
        f"pilotage/{path.relative_to(source).as_posix().removeprefix('api/')}"
        for directory in DIRECTORIES
        for path in (source / directory).rglob("*")
        if path.is_file()
    }
    command = [sys.executable, "-m", "build", "-w", "-o", tmp_path, source]
    subprocess.run(command, check=True, capture_output=True, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
