"""A SITL that the user has started, in real time. No other module imports DroneKit."""

import collections
import collections.abc
import logging
import os
import re
from typing import Any

from pymavlink import mavutil

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.mavlink.transport import PortTransport

_AUTOPILOT_COMPONENT_ID = 1
_MAX_QUEUE_LENGTH = 50  # a longer backlog is stale, as after the site's build


def _import_dronekit() -> Any:
    # DroneKit 2.9.2 uses a name that Python 3.10 removed.
    collections.MutableMapping = collections.abc.MutableMapping  # type: ignore[attr-defined]
    os.environ["MAVLINK20"] = "1"
    mavutil.set_dialect("ardupilotmega")
    try:
        import dronekit
    except ImportError:
        raise PilotageError("--connect needs DroneKit: install pilotage[sitl]") from None
    return dronekit


class DroneKitLink:
    def __init__(self, url: str) -> None:
        dronekit = _import_dronekit()
        logging.getLogger("autopilot").disabled = True
        queue = self._queue = collections.deque[Any](maxlen=_MAX_QUEUE_LENGTH)

        class Vehicle(dronekit.Vehicle):  # type: ignore[misc,name-defined]
            def notify_message_listeners(self, name: str, message: Any) -> None:
                queue.append(message)
                # DroneKit would take the camera's heartbeat for the vehicle's.
                if message.get_srcComponent() == _AUTOPILOT_COMPONENT_ID:
                    super().notify_message_listeners(name, message)

        try:
            self._vehicle = dronekit.connect(url, vehicle_class=Vehicle)
        except (dronekit.APIException, OSError) as error:
            raise PilotageError(f"no SITL answers at {url}: {error}") from None

    def receive_messages(self) -> list[Any]:
        return [self._queue.popleft() for _ in range(len(self._queue))]

    def send_message(self, message: Any) -> None:
        self._vehicle.send_mavlink(message)

    def close(self) -> None:
        self._vehicle.close()


def parse_address(address: str) -> tuple[str, str]:
    """The URLs of SITL's second and third ports. The first, `address`, is the ground station's."""
    if not (match := re.fullmatch(r"([\w.-]+):(\d{1,4})", address)):
        raise PilotageError(f"--connect takes HOST:PORT, not {address!r}")
    return f"tcp:{match[1]}:{int(match[2]) + 2}", f"tcp:{match[1]}:{int(match[2]) + 3}"


class AttachedSitl:
    ground_port = None

    def __init__(self, companion_url: str, pilot_url: str) -> None:
        self.pilot_link = DroneKitLink(pilot_url)
        self.companion_port = PortTransport(companion_url, baud=0)

    def advance(self, now_s: float) -> None:
        """It follows the wall clock by itself."""

    def close(self) -> None:
        self.pilot_link.close()
        self.companion_port.close()
