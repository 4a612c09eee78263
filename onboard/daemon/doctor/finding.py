"""The outcome of one check."""

from typing import NamedTuple


class Finding(NamedTuple):
    subject: str
    detail: str
    remedy: str | None = None  # None if the check passed
    is_fatal: bool = True

    def __str__(self) -> str:
        status = "ok" if self.remedy is None else "FAIL" if self.is_fatal else "warn"
        remedy = f"\n{'':21}-> {self.remedy}" if self.remedy else ""
        return f"{status:5}{self.subject:16}{self.detail}{remedy}"
