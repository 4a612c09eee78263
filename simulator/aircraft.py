"""A simulated aircraft: its true state, its noisy sensors and its camera."""

from dataclasses import dataclass, field, replace

import numpy as np

from pilotage.ground.evaluation.labels import Label
from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.geodesy import LatLon
from pilotage.onboard.geometry.pose import Attitude, Pose
from pilotage.onboard.observation import TelemetrySample
from pilotage.simulator.noise import CorrelatedNoise
from pilotage.simulator.rendering.renderer import Renderer
from pilotage.simulator.rendering.sensor_model import SensorModel
from pilotage.simulator.route import Route
from pilotage.simulator.scene.town import FRAME, LOW_FLIGHT_M, TAKEOFF_AMSL_M, Town, limit_relief


@dataclass(frozen=True)
class FlightPlan:
    height_m: float = 110.0
    speed_m_s: float = 12.0
    pitch_deg: float = -50.0
    stabilised: bool = True  # on a levelling gimbal, or else bolted to the airframe
    camera: Camera = field(default_factory=lambda: Camera.from_hfov(960, 540, 72))


@dataclass(frozen=True)
class SensorReadings:
    body: Attitude
    height_m: float
    gps: LatLon
    velocity: Array


def clear_route(town: Town, plan: FlightPlan, duration_s: float) -> Town:
    """`town` without the hills, buildings and trees that a low flight would pass through."""
    if plan.height_m >= LOW_FLIGHT_M:
        return town
    route = Route(town.seed, town.size_m, plan.height_m, plan.speed_m_s)
    path = [tuple(route.get_state(t).position.tolist()) for t in np.arange(duration_s + 2)]
    return replace(town, relief_m=limit_relief(plan.height_m), flight_path=tuple(path))


class Aircraft:
    def __init__(self, town: Town, plan: FlightPlan) -> None:
        self.plan = plan
        self.route = Route(town.seed, town.size_m, plan.height_m, plan.speed_m_s)
        self._renderer = Renderer(town.world, has_detail=True)
        rng = np.random.default_rng([town.seed, 11])
        self._gps = [CorrelatedNoise(rng, 0.9, 90) for _ in "en"]
        self._tilt = [CorrelatedNoise(rng, 0.15, 8) for _ in "rp"]
        self._barometer = CorrelatedNoise(rng, 0.8, 200)
        self._compass_bias_deg, self._hard_iron_phase_deg = rng.normal(0, 5), rng.uniform(0, 360)
        roll, pitch, yaw = rng.normal(0, 0.7, 3)
        self.true_mount = Attitude(roll, plan.pitch_deg + pitch, yaw)
        self._sensor_model = SensorModel(self._renderer, plan.camera, rng)

    def _get_carrier_attitude(self, body: Attitude) -> Attitude:
        return Attitude(0, 0, body.yaw_deg) if self.plan.stabilised else body

    def get_camera_pose(self, time_s: float) -> Pose:
        state = self.route.get_state(time_s)
        return Pose(state.position, self._get_carrier_attitude(state.body).compose(self.true_mount))

    def read_sensors(self, time_s: float) -> SensorReadings:
        state = self.route.get_state(time_s)
        body = state.body
        compass_deg = self._compass_bias_deg + 2 * np.sin(
            np.radians(body.yaw_deg + self._hard_iron_phase_deg)
        )
        roll_deg, pitch_deg = (error.evaluate(time_s) for error in self._tilt)
        return SensorReadings(
            Attitude(
                body.roll_deg + roll_deg, body.pitch_deg + pitch_deg, body.yaw_deg + compass_deg
            ),
            float(state.position[2] + self._barometer.evaluate(time_s)),
            FRAME.to_lat_lon(state.position[:2] + [error.evaluate(time_s) for error in self._gps]),
            state.velocity,
        )

    def sample_telemetry(self, time_s: float) -> TelemetrySample:
        """The readings as a flight log has them, through the mount that the user has configured."""
        readings = self.read_sensors(time_s)
        attitude = self._get_carrier_attitude(readings.body).compose(
            Attitude(0, self.plan.pitch_deg, 0)
        )
        return TelemetrySample(time_s, readings.height_m, attitude, readings.gps, TAKEOFF_AMSL_M)

    def capture_frame(self, time_s: float, clock_s: float | None = None) -> Image:
        """`clock_s` keeps the noise changing while the aircraft is stationary."""
        return self._sensor_model.capture_frame(self.get_camera_pose(time_s), clock_s or time_s)

    def compute_labels(self, time_s: float) -> list[Label]:
        camera, pose = self.plan.camera, self.get_camera_pose(time_s)
        boxes = self._renderer.compute_boxes(self._renderer.render(camera, pose), camera, pose)
        structures = self._renderer.world.structures
        return [Label(structures[b.structure].id, b.box, b.is_scored) for b in boxes]
