"""The relation between the monotonic clock, which stamps frames, and UTC."""

import time
from datetime import datetime, timezone


def get_utc_offset_s() -> float:
    """Unix time minus monotonic time. It changes whenever the system clock is set."""
    return time.time() - time.monotonic()


def format_utc(unix_time_s: float) -> str:
    """ISO 8601 with milliseconds."""
    instant = datetime.fromtimestamp(unix_time_s, timezone.utc)
    return instant.isoformat(timespec="milliseconds").replace("+00:00", "Z")
