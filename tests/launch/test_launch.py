"""The installer, the units and the shipped settings."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from pilotage.onboard.formats.settings import Settings
from pilotage.onboard.formats.yaml_files import read_yaml

LAUNCH_DIRECTORY = Path(__file__).parents[2] / "launch"
# Replaces each command that would change this machine, and logs its arguments.
FAKE_COMMAND = """#!/bin/sh
name=$(basename "$0"); echo "$name $*" >> "$DESTDIR/calls"
case "$name $1 $2" in
  "python3 -m venv") mkdir -p "$3/bin"; for x in pip python pilotage; do cp "$0" "$3/bin/$x"; done;;
  useradd*) touch "$DESTDIR/user";;
  userdel*) rm "$DESTDIR/user";;
  "id pilotage ") test -e "$DESTDIR/user";;
esac
"""


def test_installer_is_idempotent_and_uninstall_keeps_user_data(tmp_path):
    root, fake_directory = tmp_path / "root", tmp_path / "bin"
    for directory in (root, fake_directory):
        directory.mkdir()
    for name in ("python3", "useradd", "userdel", "usermod", "id", "chown", "systemctl"):
        (fake_directory / name).write_text(FAKE_COMMAND)
        (fake_directory / name).chmod(0o755)

    def run_installer(*options):
        environment = {"DESTDIR": root, "PATH": f"{fake_directory}:{os.environ['PATH']}"}
        subprocess.run([LAUNCH_DIRECTORY / "install.sh", *options], env=environment, check=True)
        return {p.relative_to(root).as_posix() for p in root.rglob("*") if not p.is_dir()}

    installed = run_installer()
    settings = root / "etc/pilotage/pilotage.yaml"
    settings.write_text("edited")
    (root / "var/lib/pilotage/flight").touch()
    assert run_installer() == installed | {"var/lib/pilotage/flight"}
    assert settings.read_text() == "edited"
    calls = (root / "calls").read_text()
    assert (calls.count("useradd --system"), calls.count("--groups dialout pilotage")) == (1, 2)
    assert not re.search(r"pip install .*\[(cpu|gpu|ground)", calls)
    run_installer("--gpu")
    assert "runtime onnxruntime-gpu" in (root / "calls").read_text()
    if shutil.which("systemd-analyze"):
        for path in (root / "etc/systemd/system").iterdir():
            (tmp_path / path.name).write_text(path.read_text().replace("=/opt", f"={root}/opt"))
        command = ["systemd-analyze", "verify", *tmp_path.glob("pilotage*")]
        verification = subprocess.run(command, capture_output=True)
        assert (verification.returncode, verification.stderr) == (0, b"")
    remaining = {"calls", "etc/pilotage/pilotage.yaml", "var/lib/pilotage/flight"}
    assert run_installer("--uninstall") == run_installer("--uninstall") == remaining


def test_default_state_file_is_writable_under_the_unit(tmp_path, monkeypatch):
    text = (LAUNCH_DIRECTORY / "pilotage.yaml").read_text()
    (path := tmp_path / "pilotage.yaml").write_text(re.sub(r"\n +state_file:.*", "", text))
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    assert read_yaml(path, Settings).aiding.state_file == tmp_path / "aiding-state.json"
    assert "StateDirectory=pilotage" in (LAUNCH_DIRECTORY / "pilotage.service").read_text()
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/pilotage")
    assert read_yaml(path, Settings).aiding.state_file.parent == Path("/var/lib/pilotage")
