"""Streaming XML, for documents too large to hold as a tree."""

from collections.abc import Collection, Iterator
from typing import IO
from xml.etree.ElementTree import Element, SubElement
from xml.parsers import expat

from pilotage.onboard.formats.tables import MAX_NESTING_DEPTH

_CHUNK_BYTES = 1 << 16
_MAX_SUBTREE_MB = 10
_MAX_SUBTREE_ELEMENT_COUNT = 200_000


def iterate_elements(file: IO[bytes], tags: Collection[str], max_mb: int) -> Iterator[Element]:
    """Yield the subtree of each element named in `tags`; raise ValueError for a bad document.

    Namespace prefixes are dropped unchecked, since GIS programs leave them undeclared.
    """
    stack: list[Element | None] = [None]
    finished: list[Element] = []
    subtree_start, subtree_element_count = 0, 0

    def start_element(name: str, attributes: dict[str, str]) -> None:
        nonlocal subtree_start, subtree_element_count
        if len(stack) > MAX_NESTING_DEPTH:
            raise ValueError(f"it is nested over the limit of {MAX_NESTING_DEPTH} levels")
        tag, parent = name.rpartition(":")[2], stack[-1]
        if parent is not None:
            subtree_element_count += 1
            stack.append(SubElement(parent, tag, attributes))
        else:
            subtree_start, subtree_element_count = parser.CurrentByteIndex, 0
            stack.append(Element(tag, attributes) if tag in tags else None)

    def end_element(_name: str) -> None:
        if (element := stack.pop()) is not None and stack[-1] is None:
            finished.append(element)

    def append_text(text: str) -> None:
        if (element := stack[-1]) is not None and not len(element):
            element.text = (element.text or "") + text

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.buffer_size = _CHUNK_BYTES
    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler = append_text
    try:
        # Google Earth accepts blank lines before the XML declaration.
        parser.Parse(file.read(_CHUNK_BYTES).lstrip())
        while chunk := file.read(_CHUNK_BYTES):
            if file.tell() > max_mb * 1e6:
                raise ValueError(f"it expands to over the limit of {max_mb} MB")
            parser.Parse(chunk)
            if stack[-1] is not None and (
                parser.CurrentByteIndex - subtree_start > _MAX_SUBTREE_MB * 1e6
                or subtree_element_count > _MAX_SUBTREE_ELEMENT_COUNT
            ):
                raise ValueError(
                    f"one object is over the limit of {_MAX_SUBTREE_MB} MB or "
                    f"{_MAX_SUBTREE_ELEMENT_COUNT:,} elements"
                )
            yield from finished
            finished.clear()
        parser.Parse(b"", True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(error) from None
    yield from finished
