"""An extended Kalman filter of position and self-calibration, from vision alone.

GPS never enters it. Every method returns a new filter, so that hypotheses can branch.
"""

from dataclasses import dataclass, replace

import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.pose import make_yaw_rotation
from pilotage.onboard.localization.kalman import Gaussian, Measurement, merge_components
from pilotage.onboard.localization.map_matcher import MapMatch
from pilotage.onboard.localization.odometry import OdometryStep
from pilotage.onboard.localization.view_parameters import (
    CALIBRATION,
    LEVEL,
    LOG_FOCAL,
    MOUNT,
    PARAMETER_COUNT,
    POSITION,
    YAW_OFFSET,
)

# The state starts with the view parameters, whose calibration is the constant part only.
VELOCITY = slice(8, 10)
_KEYFRAME_POSITION = slice(10, 12)
_ODOMETRY_SCALE = 12  # a Gauss-Markov error, in standard deviations
_MOUNT_CHANGE, _ZOOM = slice(13, 16), 16  # since the start; they change only in jumps
_ATTITUDE_ERROR = slice(17, 20)  # the slowly varying error of the logged attitude
# The error that all matches of one scene share, in standard deviations. It keeps a hover from
# counting as new evidence.
_SCENE_ERROR = slice(20, 28)
STATE_SIZE = 28

CALIBRATION_PRIOR_SD = np.array([*np.radians([9.0] * 3), 0.25])
"""Of mount and log focal length: a guessed angle and a datasheet's field of view."""

_TO_PARAMETERS = np.eye(PARAMETER_COUNT, STATE_SIZE)
_TO_PARAMETERS[MOUNT, _MOUNT_CHANGE] = _TO_PARAMETERS[MOUNT, _ATTITUDE_ERROR] = np.eye(3)
_TO_PARAMETERS[LOG_FOCAL, _ZOOM] = 1

_ACCELERATION_M2_S3 = 3.0
_MANOEUVRE_SPEED_M_S = 7.0  # faster aircraft accelerate harder
_INERTIAL_M2_S3 = 0.02
_INITIAL_SPEED_SD_M_S = 12.0
_COMPASS_RAD2_PER_S = np.radians(1) ** 2 * 0.02
_COMPASS_RAD2_PER_DEG = np.radians(1) ** 2 * 0.04  # a compass errs differently on each heading
_ATTITUDE_SD_RAD, _ATTITUDE_TIME_S = np.radians(0.3), 10.0
_LEVEL_M2_PER_M, _LEVEL_M2_PER_S = 0.3, 0.03
_ODOMETRY_LENGTH_M = 150.0
_SCENE_SHARE = 0.7
_FRAME_SD = np.array([0.7, 0.7, *np.radians([1.0, 0.3, 0.3, 0.3]), 0.002, 0.7])
_PARAMETER_UNITS = np.array([1, 1, 0.01, 0.01, 0.01, 0.01, 0.01, 1])
_STEP_GATE, _FALSE_STEP_ODDS = 3.5**2, 0.05
_MIN_STEP_SCALE = 0.3  # a smaller one would let the scale's error explain a wrong velocity
_NOMINAL_GATE, _MATCH_GATE = 3.0**2, 5.5**2


def _make_variances(*entries: tuple[slice | int, float]) -> Array:
    """From pairs of state index and standard deviation."""
    variances = np.zeros(STATE_SIZE)
    for index, standard_deviation in entries:
        variances[index] = standard_deviation**2
    return variances


# Explanations of an unexpected match: the log prior odds of each, and the noise that it adds.
_JUMPS = (
    (-3.0, _make_variances((POSITION, 4.0), (VELOCITY, 4.0), (YAW_OFFSET, 0.07))),  # manoeuvre
    (-3.0, _make_variances((LEVEL, 15.0))),  # a cliff, or tall buildings
    (-7.0, _make_variances((_ZOOM, 0.3), (LEVEL, 1.5))),
    (-9.0, _make_variances((_MOUNT_CHANGE, 0.12))),
)
# Indices among the hypotheses, of which the nominal one is first.
_ZOOM_JUMP, _MOUNT_JUMP = 3, 4


@dataclass(frozen=True)
class Motion:
    """What is known, between two frames, of the time step and the view."""

    dt_s: float
    heading_change_deg: float
    scene_lever_m: float  # the horizontal distance from the camera to the scene's centre
    scene_size_m: float
    climb_share: float = 0.0  # the change of height, over the height above the scene
    is_inertial: bool = False  # the velocity is kept current by `set_velocity`


@dataclass(frozen=True)
class PositionFilter:
    state: Gaussian
    since_calibration_jump_s: float = np.inf

    @classmethod
    def from_calibration(cls, calibration: Array) -> "PositionFilter":
        """A filter with a wide prior around `calibration`, to be placed with `relocate`."""
        mean = np.zeros(STATE_SIZE)
        mean[CALIBRATION] = calibration
        variances = _make_variances((_ATTITUDE_ERROR, _ATTITUDE_SD_RAD), (_ODOMETRY_SCALE, 1))
        variances[CALIBRATION] = CALIBRATION_PRIOR_SD**2
        return cls(Gaussian(mean, np.diag(variances)))

    @property
    def position(self) -> Gaussian:
        return self.state.marginalise(POSITION)

    @property
    def velocity(self) -> Array:
        return self.state.mean[VELOCITY]

    @property
    def parameters(self) -> Gaussian:
        return self.state.transform(_TO_PARAMETERS)

    @property
    def calibration(self) -> Gaussian:
        """The constant part."""
        return self.state.marginalise(CALIBRATION)

    @property
    def log_zoom(self) -> float:
        return float(self.state.mean[_ZOOM])

    @property
    def expected_step(self) -> Gaussian:
        """The displacement since the keyframe, in the axes of the logged compass."""
        rotation = make_yaw_rotation(-np.degrees(self.state.mean[YAW_OFFSET]))
        matrix = np.zeros((2, STATE_SIZE))
        matrix[:, POSITION], matrix[:, _KEYFRAME_POSITION] = rotation, -rotation
        return self.state.transform(matrix)

    def compute_calibration_gain(self) -> Array:
        """The regression of the state on the constant calibration, (STATE_SIZE, 4)."""
        covariance = self.state.covariance
        return np.linalg.solve(covariance[CALIBRATION, CALIBRATION], covariance[CALIBRATION]).T

    def condition(self, calibration: Gaussian) -> "PositionFilter":
        """Replace the marginal of the constant calibration, keeping all conditionals on it."""
        gain, own = self.compute_calibration_gain(), self.calibration
        change = gain @ (calibration.covariance - own.covariance) @ gain.T
        mean = self.state.mean + gain @ (calibration.mean - own.mean)
        return replace(self, state=Gaussian(mean, self.state.covariance + change))

    def _reset(self, mean: Array, variances: Array) -> "PositionFilter":
        """Replace the states that have a non-zero entry in `variances`."""
        kept = variances == 0
        covariance = self.state.covariance * np.outer(kept, kept) + np.diag(variances)
        return replace(self, state=Gaussian(np.where(kept, self.state.mean, mean), covariance))

    def relocate(
        self,
        parameters: Array,
        position_sd_m: float,
        yaw_sd_rad: float,
        level_sd_m: float,
        speed_sd_m_s: float = _INITIAL_SPEED_SD_M_S,
    ) -> "PositionFilter":
        """Start a track at `parameters`, keeping only the calibration."""
        mean = np.zeros(STATE_SIZE)
        mean[:PARAMETER_COUNT] = parameters
        variances = _make_variances(
            (POSITION, position_sd_m),
            (YAW_OFFSET, yaw_sd_rad),
            (LEVEL, level_sd_m),
            (VELOCITY, speed_sd_m_s),
            (_SCENE_ERROR, 1),
        )
        return self._reset(mean, variances).mark_keyframe()

    def set_velocity(self, velocity: Array, sd_m_s: float | None = None) -> "PositionFilter":
        """Replace the mean velocity and, if `sd_m_s` is given, its uncertainty."""
        mean = self.state.mean.copy()
        mean[VELOCITY] = velocity
        if sd_m_s:
            return self._reset(mean, _make_variances((VELOCITY, sd_m_s)))
        return replace(self, state=Gaussian(mean, self.state.covariance))

    def shift_level(self, change_m: float) -> "PositionFilter":
        mean = self.state.mean.copy()
        mean[LEVEL] += change_m
        return replace(self, state=Gaussian(mean, self.state.covariance))

    def reset_odometry_scale(self) -> "PositionFilter":
        return self._reset(np.zeros(STATE_SIZE), _make_variances((_ODOMETRY_SCALE, 1)))

    def apply_zoom(self, log_zoom: float, sd: float, absorbed_m: float = 0.0) -> "PositionFilter":
        """Apply a known change of focal length. The next matches may still undo it.

        `absorbed_m` is by how much it may already have been taken for motion and terrain.
        """
        mean = self.state.mean.copy()
        mean[_ZOOM] += log_zoom
        variances = _make_variances(
            (_ZOOM, sd), (POSITION, absorbed_m), (VELOCITY, absorbed_m), (LEVEL, absorbed_m)
        )
        state = Gaussian(mean, self.state.covariance)
        return PositionFilter(state.add_noise(variances), 0.0)

    def add_dolly_zoom_noise(
        self, sd: float, scene_offset: Array, height_m: float
    ) -> "PositionFilter":
        """Allow a zoom with a move away from the scene, which keeps the scene's size in the image.

        Only the perspective of later matches limits it. `scene_offset` is east and north from the
        camera to the scene's centre, and `height_m` is the camera's height above that.
        """
        direction = np.zeros(STATE_SIZE)
        direction[_ZOOM], direction[LEVEL], direction[POSITION] = 1, -height_m, -scene_offset
        direction[_KEYFRAME_POSITION] = -scene_offset
        covariance = self.state.covariance + sd**2 * np.outer(direction, direction)
        return replace(self, state=Gaussian(self.state.mean, covariance))

    def predict(self, motion: Motion) -> "PositionFilter":
        dt_s, turn_deg = motion.dt_s, abs(motion.heading_change_deg)
        velocity_variance = self.state.covariance[VELOCITY, VELOCITY].trace()
        speed_m_s = float(np.linalg.norm(self.velocity))
        travel_m = np.sqrt(speed_m_s**2 + velocity_variance * (dt_s > 2)) * dt_s
        # A turn or a climb brings other ground into view, as travel does.
        scene_travel_m = travel_m + motion.scene_lever_m * np.radians(turn_deg)
        scene_travel_m += (motion.scene_lever_m + motion.scene_size_m / 2) * motion.climb_share

        decay = np.ones(STATE_SIZE)
        decay[_SCENE_ERROR] = np.exp(-scene_travel_m / motion.scene_size_m - turn_deg / 180)
        decay[_ODOMETRY_SCALE] = np.exp(
            -scene_travel_m / min(_ODOMETRY_LENGTH_M, motion.scene_size_m)
        )
        decay[_ATTITUDE_ERROR] = np.exp(-dt_s / _ATTITUDE_TIME_S)
        transition = np.diag(decay)
        transition[POSITION, VELOCITY] = dt_s * np.eye(2)

        variances = 1 - decay**2
        variances[_ATTITUDE_ERROR] *= _ATTITUDE_SD_RAD**2
        variances[YAW_OFFSET] = _COMPASS_RAD2_PER_S * dt_s + _COMPASS_RAD2_PER_DEG * turn_deg
        variances[LEVEL] = _LEVEL_M2_PER_M * scene_travel_m + _LEVEL_M2_PER_S * dt_s
        density = _ACCELERATION_M2_S3 + (speed_m_s / _MANOEUVRE_SPEED_M_S) ** 2
        density = _INERTIAL_M2_S3 if motion.is_inertial else density
        variances[POSITION], variances[VELOCITY] = density * dt_s**3 / 3, density * dt_s
        state = self.state.transform(transition).add_noise(variances)
        state.covariance[POSITION, VELOCITY] += density * dt_s**2 / 2 * np.eye(2)
        state.covariance[VELOCITY, POSITION] += density * dt_s**2 / 2 * np.eye(2)
        return PositionFilter(state, self.since_calibration_jump_s + dt_s)

    def mark_keyframe(self) -> "PositionFilter":
        copy = np.eye(STATE_SIZE)
        copy[_KEYFRAME_POSITION] = copy[POSITION]
        return replace(self, state=self.state.transform(copy))

    def update_with_step(self, step: OdometryStep) -> "PositionFilter | None":
        """None if the step contradicts the filter."""
        mean = self.state.mean
        shift = make_yaw_rotation(np.degrees(mean[YAW_OFFSET])) @ step.shift
        jacobian = np.zeros((2, STATE_SIZE))
        jacobian[:, POSITION], jacobian[:, _KEYFRAME_POSITION] = np.eye(2), -np.eye(2)
        jacobian[:, YAW_OFFSET] = -shift[1], shift[0]
        jacobian[:, _ODOMETRY_SCALE] = -shift * step.scale_sd
        measured = shift * (1 + step.scale_sd * mean[_ODOMETRY_SCALE])
        innovation = measured - (mean[POSITION] - mean[_KEYFRAME_POSITION])
        update = self.state.update(Measurement(innovation, jacobian, step.sd_m**2 * np.eye(2)))
        scale = 1 + step.scale_sd * update.posterior.mean[_ODOMETRY_SCALE]
        # In a small scene, false steps are dense enough to be the likelier source inside the gate.
        false_log_likelihood = np.log(2 * np.pi * _FALSE_STEP_ODDS / step.scene_size_m**2)
        is_consistent = update.squared_distance < _STEP_GATE and scale > _MIN_STEP_SCALE
        is_accepted = is_consistent and update.log_likelihood > false_log_likelihood
        return replace(self, state=update.posterior) if is_accepted else None

    def update_with_match(self, match: MapMatch) -> "PositionFilter | None":
        """None if no jump explains the match. Jumps that it leaves ambiguous are merged."""
        predicted_height_m = max(
            match.scene_height_m + match.parameters[LEVEL] - self.state.mean[LEVEL], 1
        )
        measurement = self._to_measurement(match, predicted_height_m)
        updates = [self.state.update(measurement)]
        if updates[0].squared_distance < _NOMINAL_GATE:
            return replace(self, state=self._retract(updates[0].posterior, predicted_height_m))
        updates += [self.state.add_noise(noise).update(measurement) for _, noise in _JUMPS]
        log_priors = np.array([0, *(log_odds for log_odds, _ in _JUMPS)])
        state, weights = merge_components(
            [update.posterior.mean for update in updates],
            [update.posterior.covariance for update in updates],
            log_priors + [update.log_likelihood for update in updates],
            min_weight=0.1,
        )
        if updates[weights.argmax()].squared_distance > _MATCH_GATE:
            return None
        has_jumped = weights[_ZOOM_JUMP] + weights[_MOUNT_JUMP] > 0.5
        state = self._retract(state, predicted_height_m)
        return PositionFilter(state, 0.0 if has_jumped else self.since_calibration_jump_s)

    def _retract(self, posterior: Gaussian, predicted_height_m: float) -> Gaussian:
        """Apply the level's update to the logarithm of the height above the scene.

        Straight down, only the ratio of that height to the focal length is observable. A linear
        update would rotate the unobservable direction, and so understate the focal variance.
        """
        mean, scale = posterior.mean.copy(), np.ones(STATE_SIZE)
        scale[LEVEL] = np.exp((self.state.mean[LEVEL] - mean[LEVEL]) / predicted_height_m)
        mean[LEVEL] = self.state.mean[LEVEL] + predicted_height_m * (1 - scale[LEVEL])
        return Gaussian(mean, posterior.covariance * np.outer(scale, scale))

    def _to_measurement(self, match: MapMatch, predicted_height_m: float) -> Measurement:
        """Whiten by the symmetric square root, which varies smoothly from frame to frame."""
        units = _PARAMETER_UNITS
        eigenvalues, vectors = np.linalg.eigh(match.information * np.outer(units, units))
        roots = np.sqrt(np.maximum(eigenvalues, 0))
        whitening = vectors * roots @ vectors.T / units
        residual = vectors * (roots / (roots**2 + 1e-6)) @ vectors.T @ (match.gradient * units)
        difference = match.parameters - _TO_PARAMETERS @ self.state.mean
        difference[YAW_OFFSET] = (difference[YAW_OFFSET] + np.pi) % (2 * np.pi) - np.pi
        height_ratio = match.scene_height_m / predicted_height_m
        difference[LEVEL] = -match.scene_height_m * np.log(height_ratio)
        jacobian = whitening @ _TO_PARAMETERS
        jacobian[:, LEVEL] *= height_ratio
        jacobian[:, _SCENE_ERROR] = np.sqrt(_SCENE_SHARE) * np.eye(PARAMETER_COUNT)
        scene_error = np.sqrt(_SCENE_SHARE) * self.state.mean[_SCENE_ERROR]
        noise = (1 - _SCENE_SHARE) * np.eye(
            PARAMETER_COUNT
        ) + whitening * _FRAME_SD**2 @ whitening.T
        return Measurement(whitening @ difference - residual - scene_error, jacobian, noise)
