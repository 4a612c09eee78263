import pytest

from pilotage.onboard.utils.atomic import replace_atomically, replace_directory_atomically


def test_failed_replacement_keeps_the_file_and_leaves_nothing(tmp_path):
    (path := tmp_path / "state.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as staged:
        staged.write_text("new")
        raise KeyboardInterrupt
    assert ([*tmp_path.iterdir()], path.read_text()) == ([path], "old")
    with replace_atomically(path, is_durable=True) as staged:
        staged.write_text("new")
    assert ([*tmp_path.iterdir()], path.read_text()) == ([path], "new")


def test_directory_is_replaced_whole(tmp_path):
    for name in ("old", "new"):
        with replace_directory_atomically(tmp_path / "site") as staged:
            (staged / name).touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["new", "site"]
