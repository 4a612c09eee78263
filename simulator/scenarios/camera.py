"""The camera of a scenario: rendered from the true pose, with an optional fault."""

import math
from dataclasses import replace

import cv2
import numpy as np

from pilotage.onboard.arrays import Image
from pilotage.onboard.formats.camera_file import read_camera
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.simulator.rendering.renderer import Renderer
from pilotage.simulator.rendering.sensor_model import SensorModel
from pilotage.simulator.scenarios.environment import Environment
from pilotage.simulator.scenarios.gimbal import SimulatedMount
from pilotage.simulator.scenarios.ground_truth import GroundTruthMonitor
from pilotage.simulator.scenarios.scenario import CameraFault, Scenario

_DEFAULT_CAMERA = Camera.from_hfov(640, 360, 72)
_MAX_WIDTH_PX = 1280
_MOUNT_ERROR_SD_DEG = (0.7, 0.7, 3.0)
_LENS_HEIGHT_M = 0.3
_ZOOM_DURATION_S = 3.0
_CLOUD_INTENSITY = 205


def load_camera(scenario: Scenario) -> Camera:
    """The true lens, at the size that the daemon processes."""
    camera = read_camera(scenario.camera_path) if scenario.camera_path else _DEFAULT_CAMERA
    width = min(camera.width, _MAX_WIDTH_PX)
    return camera.scale_to_size(width, round(camera.height * width / camera.width))


def _scale_focal_length(camera: Camera, factor: float) -> Camera:
    return replace(camera, fx=camera.fx * factor, fy=camera.fy * factor)


def _draw_overlay(image: Image, time_s: float) -> Image:
    """An on-screen display and two landing legs: features that are fixed in the frame."""
    height, width = image.shape[:2]
    for side in (0.0, 1.0):
        foot = round(width * abs(side - 0.25)), round(0.65 * height)
        cv2.line(image, (round(side * width), height), foot, (30, 30, 30), max(width // 40, 1))
    for row, text in enumerate(("ALT 80.0m  BAT 15.8V", "SAT 14  RSSI 98", f"REC {time_s:.0f}")):
        origin = width // 20 + row * width // 4, (1 + 2 * row) * height // 8
        cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, width / 1000, (0, 0, 0), 2)
    return image


class SimulatedCamera:
    def __init__(
        self, scenario: Scenario, lens: Camera, environment: Environment, truth: GroundTruthMonitor
    ) -> None:
        rng = np.random.default_rng([scenario.seed, 12])
        errors_deg = [scenario.get_installation_fault(k) or 0 for k in ("roll", "pitch", "yaw")]
        self._roll_deg, self._pitch_deg, self._yaw_deg = rng.normal(errors_deg, _MOUNT_ERROR_SD_DEG)
        self._extra_delay_s = scenario.get_installation_fault("delay") or 0
        self._lens, self._environment, self._truth = lens, environment, truth
        self._renderer = Renderer(environment.world, has_detail=True)
        self._sensor_model = SensorModel(self._renderer, lens, rng)
        self._image: Image = np.zeros((lens.height, lens.width, 3), np.uint8)
        self._faults: dict[str, tuple[float, float]] = {}
        self.mount = SimulatedMount(scenario.mount_kind, scenario.pitch_deg)
        half_angle = math.atan(lens.width / 2 / lens.fx)
        stated_angle = min(half_angle * (scenario.get_installation_fault("fov") or 1), 1.5)
        self.calibration = _scale_focal_length(lens, math.tan(half_angle) / math.tan(stated_angle))
        """The lens as the daemon is told it."""

    def start_fault(self, fault: CameraFault, time_s: float) -> None:
        self._faults[fault.kind] = time_s, fault.value

    def _is_active(self, kind: str, time_s: float) -> bool:
        start_s, duration_s = self._faults.get(kind, (math.inf, 0))
        return start_s <= time_s < start_s + duration_s

    def _get_lens(self, time_s: float) -> Camera:
        start_s, factor = self._faults.get("zoom", (time_s, 1))
        progress = min(max((time_s - start_s) / _ZOOM_DURATION_S, 0), 1)
        return _scale_focal_length(self._lens, factor**progress)

    def _compute_pose(self, time_s: float) -> Pose | None:
        if (body := self._truth.interpolate_pose(time_s)) is None:
            return None
        environment = self._environment
        position = environment.frame.to_local(self._truth.frame.to_lat_lon(body.position))
        # The simulators' ground is level, so a vehicle that lands elsewhere may be under a hill.
        up_m = (
            max(body.position[2], environment.world.terrain.interpolate(position)) + _LENS_HEIGHT_M
        )
        carrier = body.attitude.compose(Attitude(0, 0, self._yaw_deg))
        attitude = self.mount.compute_attitude(carrier, time_s)
        attitude = attitude.compose(Attitude(self._roll_deg, self._pitch_deg, 0))
        return Pose(np.append(position, up_m), attitude)

    def capture_frame(self, time_s: float) -> Image:
        """The frame that the daemon will stamp with `time_s`."""
        pose = self._compute_pose(time_s - self._extra_delay_s)
        if pose is None or self._is_active("dark", time_s):
            image: Image = np.zeros_like(self._image)
        elif self._is_active("cloud", time_s):
            image = _draw_overlay(np.full_like(self._image, _CLOUD_INTENSITY), time_s)
        elif self._is_active("freeze", time_s):  # an analogue link still adds noise
            image = self._image
        else:
            image = self._image = self._renderer.render(self._get_lens(time_s), pose).image
        if self._is_active("invert", time_s):
            inverted = cv2.bitwise_not(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
            image = cv2.cvtColor(inverted, cv2.COLOR_GRAY2BGR)
        if "blur" in self._faults:
            image = cv2.GaussianBlur(image, (0, 0), self._faults["blur"][1])
        return self._sensor_model.apply_effects(image, time_s)
