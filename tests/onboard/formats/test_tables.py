import pytest

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import MAX_NESTING_DEPTH, parse_json, read_table, read_text


@pytest.mark.parametrize("depth", [MAX_NESTING_DEPTH + 2, 2000, 1_000_000])
def test_deep_json_is_refused(depth):
    with pytest.raises(PilotageError, match="nested over the limit"):
        parse_json("[" * depth + "]" * depth, "a.json")


def test_json_within_the_limit_is_read():
    assert parse_json('{"a": [[1], {"b": null}]}', "a.json") == {"a": [[1], {"b": None}]}


def test_oversize_text_is_refused(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"x" * 1_000_001)
    with pytest.raises(PilotageError, match="limit of 1 MB"):
        read_text(tmp_path / "a.txt", max_mb=1)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_rows_keep_their_line_numbers_and_a_cut_one_is_dropped(tmp_path, newline):
    (tmp_path / "a.csv").write_bytes(newline.join(["Title", "A;B", "", "1,5;2", "3;"]).encode())
    (row,) = read_table(tmp_path / "a.csv", ["a", "b"], {}, may_be_cut=True)
    assert (row.location.rpartition(" ")[2], row.parse_number("a", 0, 9)) == ("4", 1.5)
