"""Random photometric changes of one image: other sensors, seasons, weather and processing."""

import cv2
import numpy as np

from pilotage.onboard.arrays import Array, Image


def sample_smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], knot_count: int) -> Array:
    """Return noise of about unit variance, interpolated between `knot_count` knots a side."""
    knots = rng.standard_normal((knot_count, knot_count), dtype=np.float32)
    return cv2.resize(knots, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def augment_colours(image: Image, rng: np.random.Generator) -> Image:
    """The same-place test uses this distribution: a change here changes that test."""
    pixels = image.astype(np.float32) / 255
    intensity = pixels.mean(axis=2, keepdims=True)
    if rng.random() < 0.4:  # seasonal change of vegetation
        excess_green = np.clip(pixels[..., 1:2] - intensity, 0, 0.1)
        pixels = pixels + excess_green * rng.uniform(-2.0, 2.0, 3).astype(np.float32)
    saturation = 0.0 if rng.random() < 0.08 else rng.uniform(0.5, 1.9)
    pixels = intensity + saturation * (pixels - intensity)
    mean = float(intensity.mean())
    pixels = (pixels - mean) * rng.uniform(0.7, 1.9) + mean + rng.uniform(-0.12, 0.12)
    if saturation:
        pixels *= rng.uniform(0.92, 1.08, 3).astype(np.float32)
    pixels *= 1 + 0.07 * sample_smooth_noise(rng, image.shape, 4)[..., None]
    pixels = np.clip(pixels, 0, 1) ** rng.uniform(0.7, 1.45)
    blurred = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.5, 1.2))
    pixels = pixels + rng.uniform(-1.0, 1.0) * (pixels - blurred)
    pixels += rng.uniform(0, 0.02) * rng.standard_normal(intensity.shape, dtype=np.float32)
    return np.asarray(np.clip(pixels * 255, 0, 255), np.uint8)
