"""Files of one JSON value a line, which a crash may have truncated."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

Value = TypeVar("Value")
MAX_LINE_BYTES = 1 << 22


def decode_lines(
    path: Path, decoder: msgspec.json.Decoder[Value], warnings: list[str]
) -> Iterator[tuple[int, Value]]:
    """Yield each valid line's byte offset and value, and add one warning about all the others."""
    offset, invalid_count, first_problem = 0, 0, ""
    with path.open("rb") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), b""), 1):
            try:
                if not line.isspace():
                    yield offset, decoder.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                invalid_count += 1
                first_problem = first_problem or f"line {number}: {error}"
            offset += len(line)
    if invalid_count:
        lines = "1 line was" if invalid_count == 1 else f"{invalid_count} lines were"
        warnings.append(f"{path.name}: {lines} incomplete and left out ({first_problem})")
