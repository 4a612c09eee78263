"""MAVLink 2 signing."""

import hashlib
import hmac
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import read_text

_QGC_SALT, _QGC_ITERATIONS = b"QGroundControl-MAVLink-Signing-v1", 600_000
_SIGNATURE_BYTES = 6


def sign_with(codec: Any, key_file: Path) -> None:
    """Sign all that `codec` sends, and drop all that it receives without a valid signature.

    Its timestamp follows those received, since a drone's own clock may say any year. Ground
    stations derive a key from a passphrase in two ways; the first valid packet selects one.
    """
    secret = read_text(key_file).strip()
    if not secret:
        raise PilotageError(f"{key_file} is empty: it must hold a passphrase or 64 hex digits")
    codec.signing.sign_outgoing = True
    if re.fullmatch(r"[0-9a-fA-F]{64}", secret):
        codec.signing.secret_key = bytes.fromhex(secret)
        return
    codec.signing.secret_key = next(_derive_keys(secret))
    check_signature = codec.check_signature

    def select_key(packet: bytearray, system_id: int, component_id: int) -> bool:
        content, signature = packet[:-_SIGNATURE_BYTES], packet[-_SIGNATURE_BYTES:]
        for key in _derive_keys(secret):
            expected = hashlib.sha256(key + content).digest()[:_SIGNATURE_BYTES]
            if hmac.compare_digest(expected, signature):
                codec.signing.secret_key, codec.check_signature = key, check_signature
                return bool(check_signature(packet, system_id, component_id))
        return False

    codec.check_signature = select_key


def _derive_keys(passphrase: str) -> Iterator[bytes]:
    """The key of Mission Planner and QGroundControl up to 5.0, then that of 5.1."""
    yield hashlib.sha256(passphrase.encode()).digest()
    yield _derive_pbkdf2_key(passphrase)


@cache
def _derive_pbkdf2_key(passphrase: str) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", passphrase.encode(), _QGC_SALT, _QGC_ITERATIONS)
