"""Name the buildings that a drone sees, and fix its position without GPS.

These names are the public API (docs/api.md). They load on first use, so that a command imports
only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pilotage.ground.flights.opening import open_flight as open_flight
    from pilotage.onboard.errors import PilotageError as PilotageError
    from pilotage.onboard.formats.camera_file import read_camera as read_camera
    from pilotage.onboard.formats.flight import Flight as Flight
    from pilotage.onboard.formats.site import Site as Site
    from pilotage.onboard.formats.site import open_site as open_site
    from pilotage.onboard.geolocation.camera_state import CameraState as CameraState
    from pilotage.onboard.geolocation.camera_state import GroundPoint as GroundPoint
    from pilotage.onboard.geometry.camera import Camera as Camera
    from pilotage.onboard.geometry.geodesy import LatLon as LatLon
    from pilotage.onboard.geometry.pose import Attitude as Attitude
    from pilotage.onboard.inference.runtime import Runtime as Runtime
    from pilotage.onboard.observation import Observation as Observation
    from pilotage.onboard.observation import TelemetrySample as TelemetrySample
    from pilotage.onboard.pipeline import Pipeline as Pipeline
    from pilotage.onboard.result import Fix as Fix
    from pilotage.onboard.result import GpsState as GpsState
    from pilotage.onboard.result import NoFixReason as NoFixReason
    from pilotage.onboard.result import Result as Result
    from pilotage.onboard.result import Tag as Tag

_EXPORTS = {
    "ground.flights.opening": ["open_flight"],
    "onboard.errors": ["PilotageError"],
    "onboard.formats.camera_file": ["read_camera"],
    "onboard.formats.flight": ["Flight"],
    "onboard.formats.site": ["Site", "open_site"],
    "onboard.geolocation.camera_state": ["CameraState", "GroundPoint"],
    "onboard.geometry.camera": ["Camera"],
    "onboard.geometry.geodesy": ["LatLon"],
    "onboard.geometry.pose": ["Attitude"],
    "onboard.inference.runtime": ["Runtime"],
    "onboard.observation": ["Observation", "TelemetrySample"],
    "onboard.pipeline": ["Pipeline"],
    "onboard.result": ["Fix", "GpsState", "NoFixReason", "Result", "Tag"],
}
_MODULE_BY_NAME = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for valid
    __all__ = sorted(_MODULE_BY_NAME)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'pilotage' has no attribute {name!r}")
        return getattr(import_module(f"pilotage.{_MODULE_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
