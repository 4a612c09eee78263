"""A string enum for Python 3.10, which lacks `enum.StrEnum`."""

from enum import Enum


class TextEnum(str, Enum):
    """Members compare, format and serialise as their values."""

    def __str__(self) -> str:
        return str(self.value)
