"""Text that XML can hold."""

import re

_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def replace_control_characters(text: str) -> str:
    """XML 1.0 has no escape for these characters, so each becomes a space."""
    return _FORBIDDEN.sub(" ", text)
