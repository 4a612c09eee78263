"""An image sensor's effects on a rendered view: blur, noise and varying exposure."""

import cv2
import numpy as np

from pilotage.onboard.arrays import Image
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Pose
from pilotage.simulator.noise import CorrelatedNoise
from pilotage.simulator.rendering.renderer import Renderer

_NOISE_OFFSET = 32  # keeps the noise unsigned, which OpenCV adds several times faster


class SensorModel:
    def __init__(self, renderer: Renderer, camera: Camera, rng: np.random.Generator) -> None:
        self._renderer, self._camera = renderer, camera
        self._exposure = CorrelatedNoise(rng, 0.05, 15)
        noise = rng.normal(0, 2, (2 * camera.height, camera.width, 3)).astype(np.int8)
        self._noise = (noise + _NOISE_OFFSET).astype(np.uint8)

    def capture_frame(self, pose: Pose, time_s: float) -> Image:
        return self.apply_effects(self._renderer.render(self._camera, pose).image, time_s)

    def apply_effects(self, image: Image, time_s: float) -> Image:
        height = self._camera.height
        blurred = cv2.GaussianBlur(image, (3, 3), 0.55)
        noise = self._noise[int(time_s * 7919) % height :][:height]
        return cv2.addWeighted(
            blurred, 1 + self._exposure.evaluate(time_s), noise, 1, -_NOISE_OFFSET
        )
