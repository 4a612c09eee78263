"""Text, JSON and CSV files as people and spreadsheets save them, within stated limits."""

import csv
import json
import logging
import math
import mmap
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from pilotage.onboard.errors import PilotageError

log = logging.getLogger(__name__)

MAX_FILE_MB = 200
MAX_ROW_COUNT = 2_000_000
MAX_NESTING_DEPTH = 100
LAT_LON_ALIASES = {"latitude": "lat", "longitude": "lon", "lng": "lon", "long": "lon"}
_MAX_LINE_LENGTH = 100_000
_HEADER_SEARCH_LINE_COUNT = 30
_NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_NONEMPTY_ROW = rb'[^\s,;|"][^\r\n]*'


def check_file_size(path: Path, max_mb: int = MAX_FILE_MB) -> None:
    if path.stat().st_size > max_mb * 1e6:
        raise PilotageError(f"{path} is over the limit of {max_mb} MB")


@contextmanager
def open_text(path: Path, max_mb: int = MAX_FILE_MB) -> Iterator[TextIO]:
    check_file_size(path, max_mb)
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise PilotageError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_text(path: Path, max_mb: int = MAX_FILE_MB) -> str:
    with open_text(path, max_mb) as file:
        return file.read()


def count_matches(path: Path, pattern: bytes, limit: int) -> int:
    """Matches of the regular expression `pattern` in a file, counted up to `limit`."""
    if not path.stat().st_size:
        return 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return sum(1 for _ in islice(re.finditer(pattern, content), limit))


def parse_json(text: str, source: str) -> Any:
    """Parse JSON of at most `MAX_NESTING_DEPTH` levels; `source` names it in errors."""
    try:
        content = json.loads(text)
        level = [content]
        for _ in range(MAX_NESTING_DEPTH + 1):
            children = (
                value.values() if isinstance(value, dict) else value
                for value in level
                if isinstance(value, (dict, list))
            )
            if not (level := list(chain.from_iterable(children))):
                return content
    except ValueError as error:
        raise PilotageError(f"{source} is not valid JSON: {error}") from None
    except RecursionError:
        pass
    raise PilotageError(f"{source} is nested over the limit of {MAX_NESTING_DEPTH} levels")


def read_json(path: Path, max_mb: int = MAX_FILE_MB) -> Any:
    return parse_json(read_text(path, max_mb), str(path))


@dataclass(frozen=True)
class Row:
    location: str  # the file and line, for error messages
    cells: dict[str, str]
    decimal_marks: str = ".,"  # where commas also separate cells, 1,200 is ambiguous

    def get_text(self, column: str) -> str:
        if not self.cells.get(column):
            raise PilotageError(f"{self.location}: {column} is empty")
        return self.cells[column]

    def parse_optional_number(self, column: str, low: float, high: float) -> float | None:
        cell = self.cells.get(column, "")
        if cell.lower() in _NO_VALUE:
            return None
        if "," not in self.decimal_marks and re.fullmatch(r"-?\d{1,3},\d{3}", cell):
            raise PilotageError(
                f"{self.location}: {column} is {cell!r}; write it without the comma or with a point"
            )
        try:
            value = float(cell.removesuffix("°").replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise PilotageError(
                f"{self.location}: {column} is {cell!r}, not a number from {low:g} to {high:g}"
            )
        return value

    def parse_number(self, column: str, low: float, high: float) -> float:
        value = self.parse_optional_number(column, low, high)
        if value is None:
            raise PilotageError(
                f"{self.location}: {column} is {self.get_text(column)!r}, not a number"
            )
        return value


def normalize_heading(heading: str, aliases: Mapping[str, str]) -> str:
    name = re.sub(r"[\W_]+", "_", heading.lower()).strip("_")
    return aliases.get(name, name)


def read_table(
    path: Path,
    required: Sequence[str],
    aliases: Mapping[str, str],
    may_be_cut: bool = False,
    max_row_count: int = MAX_ROW_COUNT,
) -> Iterator[Row]:
    """Rows below the first line that names every `required` column, whatever separates them.

    `may_be_cut` drops a last line that a power cut left unfinished.
    """
    with open_text(path) as file:
        line_limit = max_row_count + _HEADER_SEARCH_LINE_COUNT
        if count_matches(path, _NONEMPTY_ROW, line_limit) == line_limit:
            raise PilotageError(f"{path} is over the limit of {max_row_count:,} rows")
        lines = _read_lines(file, path, may_be_cut)
        try:
            header_number, separator, names = _find_header(path, lines, required, aliases)
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
            decimal_marks = ".,".replace(separator, "")
            for record in reader:
                location = f"{path} line {header_number + reader.line_num}"
                cells = [cell.strip() for cell in record]
                if any(cells[len(names) :]):
                    raise PilotageError(
                        f"{location}: {len(cells)} values for {len(names)} columns; "
                        f"quote any that holds {separator!r}"
                    )
                if any(cells):
                    yield Row(location, dict(zip(names, cells, strict=False)), decimal_marks)
        except csv.Error as error:
            raise PilotageError(f"{path} is not valid CSV: {error}") from None


def _read_lines(file: TextIO, path: Path, may_be_cut: bool) -> Iterator[str]:
    while line := file.readline(_MAX_LINE_LENGTH):
        if len(line) == _MAX_LINE_LENGTH:
            raise PilotageError(f"{path} has a line over the limit of {len(line):,} characters")
        if may_be_cut and not line.endswith("\n"):
            log.warning("%s: its last line is unfinished, and is left out", path)
        else:
            yield line


def _find_header(
    path: Path, lines: Iterator[str], required: Sequence[str], aliases: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    """Consume `lines` through the header; return its line number, separator and column names."""
    missing = list(required)
    for number, line in enumerate(islice(lines, _HEADER_SEARCH_LINE_COUNT), 1):
        for separator in ",;\t|":
            headings = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [normalize_heading(heading, aliases) for heading in headings]
            missing = min(missing, [name for name in required if name not in names], key=len)
            if not missing:
                if repeated := [name for name in required if names.count(name) > 1]:
                    raise PilotageError(f"{path} line {number}: two columns give {repeated[0]}")
                return number, separator, names
    raise PilotageError(f"{path}: the header lacks {', '.join(missing)}")
