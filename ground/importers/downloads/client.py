"""HTTP downloads that keep each service's rules, and the cache from which they resume."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import parse_json
from pilotage.onboard.utils.atomic import replace_atomically

_MAX_RETRY_AFTER_S = 300
_RETRIED_STATUSES = (429, 500, 502, 503, 504)


@dataclass(frozen=True)
class RequestPolicy:
    timeout_s: float = 30.0
    interval_s: float = 0.02  # before each request
    retry_delays_s: tuple[float, ...] = (1, 2, 4, 8, 16)  # unless Retry-After asks for more
    retries_timeouts: bool = True
    max_mb: int = 20


class Response(NamedTuple):
    content: bytes
    headers: Mapping[str, str]


class HttpStatusError(PilotageError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Downloader:
    """Makes one request at a time. Its errors name only the host, since a URL may hold a key."""

    def __init__(self, policy: RequestPolicy, contact: str | None = None) -> None:
        if contact and not (contact.isascii() and contact.isprintable()):
            raise PilotageError(f"--contact {contact!r} must be an e-mail address or URL in ASCII")
        self._policy = policy
        self._session = requests.Session()
        comment = f" ({contact})" if contact else ""
        self._session.headers["User-Agent"] = f"pilotage/{version('pilotage')}{comment}"

    def get(
        self,
        url: str,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Response:
        """The content is empty for status 204 and 404."""
        host, retry_delays_s = urlsplit(url).hostname, list(self._policy.retry_delays_s)
        delay_s = self._policy.interval_s
        while True:
            time.sleep(delay_s)
            try:
                with self._session.get(
                    url, params=query, headers=headers, timeout=self._policy.timeout_s, stream=True
                ) as response:
                    if response.status_code not in _RETRIED_STATUSES or not retry_delays_s:
                        return Response(self._read_content(response, host), response.headers)
                    delay_s = max(retry_delays_s.pop(0), _get_retry_after_s(response, host))
            except requests.RequestException as error:
                is_transient = isinstance(error, OSError) and not isinstance(error, ValueError)
                if not (is_transient and retry_delays_s and self._policy.retries_timeouts):
                    raise PilotageError(
                        f"the download from {host} failed ({type(error).__name__}); "
                        "run again to resume"
                    ) from None
                delay_s = retry_delays_s.pop(0)

    def get_json(
        self, url: str, query: Mapping[str, str], headers: Mapping[str, str] | None = None
    ) -> Any:
        text = self.get(url, query, headers).content.decode(errors="replace")
        return parse_json(text, f"the response of {urlsplit(url).hostname}")

    def _read_content(self, response: requests.Response, host: str | None) -> bytes:
        status, content = response.status_code, bytearray()
        if status in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_FOUND):
            return b""
        if not response.ok:
            remedy = "; run again later to resume" if status in _RETRIED_STATUSES else ""
            raise HttpStatusError(f"{host} answered {status} {response.reason}{remedy}", status)
        for chunk in response.iter_content(1 << 16):
            content += chunk
            if len(content) > self._policy.max_mb * 1e6:
                raise PilotageError(f"{host} sent over the limit of {self._policy.max_mb} MB")
        return bytes(content)


def _get_retry_after_s(response: requests.Response, host: str | None) -> float:
    try:
        delay_s = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0.0
    if delay_s > _MAX_RETRY_AFTER_S:
        raise PilotageError(f"{host} asks for a pause of {delay_s:.0f} s; run again then to resume")
    return delay_s


@dataclass(frozen=True)
class DownloadContext:
    cache_root: Path
    contact: str | None = None  # the operator's, sent in the User-Agent

    def get_cache_directory(self, *identity: object) -> Path:
        """Named by a hash of `identity`, since a URL may hold a key."""
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
        return self.cache_root.expanduser() / digest


def write_atomically(path: Path, content: bytes) -> None:
    with replace_atomically(path) as staged:
        staged.write_bytes(content)
