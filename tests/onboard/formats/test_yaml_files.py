import pytest

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.camera_file import read_camera
from pilotage.onboard.formats.flight import FlightMetadata
from pilotage.onboard.formats.yaml_files import read_yaml

ALIAS_EXPANSION = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)
INVALID_DOCUMENTS = {
    "flow nesting": ("K: " + "[" * 5000 + "]" * 5000, "nest"),
    "block nesting": ("- " * 5000 + "1", "nested more than 32"),
    "OpenCV nesting": ("K: !!opencv-matrix " + "{a: " * 5000, "nested more than 32"),
    "alias expansion": (ALIAS_EXPANSION, "100,000 YAML values"),
    "alias cycle": ("K: &a [*a]", "100,000 YAML values"),
    "value count": ("K: [" + "1," * 200_000 + "]", "100,000 YAML values"),
    "file size": ("#" * 2_000_001, "limit of 2 MB"),
    "wrong tag": ("width: !!bool 7", "not valid YAML"),
    "two documents": ("a: 1\n---\na: 2", "several YAML documents"),
    "empty": ("", "key: value"),
}


@pytest.mark.parametrize("name", INVALID_DOCUMENTS)
@pytest.mark.parametrize("read", [read_camera, lambda path: read_yaml(path, FlightMetadata)])
def test_invalid_document_is_refused(tmp_path, read, name):
    text, message = INVALID_DOCUMENTS[name]
    (tmp_path / "file.yaml").write_text(text)
    with pytest.raises(PilotageError, match=message):
        read(tmp_path / "file.yaml")


def test_document_markers_and_aliases_are_accepted(tmp_path):
    (tmp_path / "f.yaml").write_text("---\nmount: {pitch_deg: &a -045, roll_deg: *a}\n---\n")
    mount = read_yaml(tmp_path / "f.yaml", FlightMetadata).mount
    assert (mount.pitch_deg, mount.roll_deg) == (-45, -45)
