"""The callback through which long jobs report progress."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class Progress(Protocol):
    def __call__(self, items: Sequence[Item], description: str, /) -> Iterable[Item]: ...


def report_no_progress(items: Sequence[Item], _description: str, /) -> Iterable[Item]:
    return items


def show_progress_bar(items: Sequence[Item], description: str, /) -> Iterable[Item]:
    from rich.console import Console
    from rich.progress import track

    return track(items, f"{description:<24}", console=Console(stderr=True))
