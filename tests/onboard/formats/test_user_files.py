import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.settings import Settings
from pilotage.onboard.formats.yaml_files import read_yaml

EXAMPLE = Path(__file__).parents[3] / "launch" / "pilotage.yaml"


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def write(name, text):
        (directory / name).write_bytes(text.encode())
        return directory / name

    return write


def test_settings_accept_shorthand_values(write):
    text = (
        EXAMPLE.read_text()
        .replace("# yaw_deg: 0", "yaw_deg: 045")
        .replace("# inference:", "inference:")
        .replace("kind: fixed", "kind: Stabilized")
    )
    camera = read_yaml(write("s.yaml", text.replace("/dev/video0", "1")), Settings).camera
    assert (camera.mount.yaw_deg, camera.source) == (45, "/dev/video1")
    assert camera.mount.kind == "stabilised"


def test_the_example_settings_list_every_key(write):
    uncommented = re.sub(r"(?m)^( *)# ( *\w+:)", r"\1\2", EXAMPLE.read_text())
    settings = read_yaml(write("all.yaml", uncommented), Settings)
    assert settings.model_dump(exclude_unset=True) == settings.model_dump()


def test_the_example_settings_load_with_paths_beside_them():
    assert read_yaml(EXAMPLE, Settings).camera.calibration == EXAMPLE.with_name("camera.yaml")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "pitch_deg: -45",
            "pich_deg: -45",
            "camera.mount.pich_deg: unknown key; did you mean pitch_deg",
        ),
        ("pitch_deg: -45", "pitch_deg: down", "camera.mount.pitch_deg: .*number"),
        ("url: /dev/ttyTHS1", "url: tcp:5760", "mavlink.url: use a serial"),
        ("host: 127.0.0.1", "host: 255.255.255.255", "video.host: give the ground station's"),
        ("# port: 5600", "host: 127.0.0.2", "video.host is given twice"),
        ("# port: 5600", "port: a: b", "not valid YAML"),
    ],
)
def test_bad_settings_name_the_key_and_its_line(write, old, new, cause):
    text = EXAMPLE.read_text()
    line = text[: text.index(old)].count("\n") + 1
    with pytest.raises(PilotageError, match=f"line {line}: {cause}"):
        read_yaml(write("s.yaml", text.replace(old, new)), Settings)


@given(st.text("site:camr\n -[]{}&*!1.'#"))
def test_any_other_text_is_refused_as_settings(write, text):
    with pytest.raises(PilotageError, match=r"s\.yaml"):
        read_yaml(write("s.yaml", text), Settings)
