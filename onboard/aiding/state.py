"""The states of aiding, and of the autopilot's choice of position source."""

from enum import IntEnum

from pilotage.onboard.utils.text_enum import TextEnum


class EkfSource(IntEnum):
    """The values are ArduPilot's source set numbers."""

    UNKNOWN = 0
    GPS = 1
    VISION = 2
    OTHER = 3


class AidingState(TextEnum):
    """MAVLink status records encode the index of the member: append, never reorder."""

    OFF = "off"
    NOT_READY = "not ready"
    READY = "ready"
    ACTIVE = "active"
    PILOT = "pilot"


def determine_aiding_state(is_ready: bool, source: EkfSource, is_overridden: bool) -> AidingState:
    """Every transition of an enabled controller; `OFF` means that there is no controller."""
    if not is_ready:
        return AidingState.NOT_READY
    if is_overridden:
        return AidingState.PILOT
    return AidingState.ACTIVE if source == EkfSource.VISION else AidingState.READY
