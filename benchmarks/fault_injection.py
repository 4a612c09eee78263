"""Faults of camera, calibration, map and GPS, injected into a flight in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace

import cv2
import numpy as np

from pilotage.onboard.arrays import Image
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.geometry.pose import Attitude
from pilotage.onboard.observation import Observation


@dataclass(frozen=True)
class Fault:
    fov_scale: float = 1.0  # of the calibration
    pitch_deg: float = 0.0  # added to the log, as are the next three
    roll_deg: float = 0.0
    yaw_deg: float = 0.0
    height_m: float = 0.0
    map_offset_m: tuple[float, float] = (0.0, 0.0)
    crop: float = 1.0  # a longer lens, correctly calibrated
    is_inverted: bool = False
    has_palette: bool = False
    has_overlay: bool = False
    # These begin at the fault's start time.
    zoom: float = 1.0
    zoom_s: float = 3.0  # its duration
    is_frozen: bool = False
    has_cloud: bool = False
    drift_m_s: tuple[float, float] = (0.0, 0.0)

    def combine(self, other: "Fault") -> "Fault":
        changed = {f.name: v for f in fields(other) if (v := getattr(other, f.name)) != f.default}
        return replace(self, **changed)

    def apply_to_camera(self, camera: Camera) -> Camera:
        half_angle = np.arctan(np.tan(np.radians(camera.hfov_deg / 2)) / self.crop)
        hfov_deg = 2 * np.degrees(half_angle) * self.fov_scale
        return Camera.from_hfov(camera.width, camera.height, hfov_deg)

    def apply_to_site(self, site: Site) -> Site:
        assert site.map
        east, north = np.divide(self.map_offset_m, site.map.grid.step_m)
        return replace(site, map=replace(site.map, grid=site.map.grid.offset_origin(east, -north)))

    def apply_to_observations(
        self, observations: Iterable[Observation], site: Site, start_s: float
    ) -> Iterator[Observation]:
        rng, frozen = np.random.default_rng(0), None
        for observation in observations:
            sample, image = observation.sensors, observation.frame
            assert image is not None
            elapsed_s = sample.time_s - start_s
            if self.is_frozen:
                frozen = image if frozen is None or elapsed_s <= 0 else frozen
                image = cv2.add(frozen, rng.integers(0, 4, image.shape, np.uint8))
            if self.has_cloud and elapsed_s >= 0:
                image = rng.integers(188, 192, image.shape, np.uint8)
            logged, gps = sample.attitude, sample.gps
            if gps and any(self.drift_m_s):
                drift = np.multiply(self.drift_m_s, max(elapsed_s, 0))
                gps = site.frame.to_lat_lon(site.frame.to_local(gps) + drift)
            attitude = Attitude(
                logged.roll_deg + self.roll_deg,
                logged.pitch_deg + self.pitch_deg,
                logged.yaw_deg + self.yaw_deg,
            )
            sample = replace(
                sample, attitude=attitude, gps=gps, height_m=sample.height_m + self.height_m
            )
            yield Observation(observation.name, self._apply_to_image(image, elapsed_s), sample)

    def _apply_to_image(self, image: Image, elapsed_s: float) -> Image:
        rows, columns = image.shape[:2]
        scale = self.crop * np.interp(elapsed_s, (0, self.zoom_s), (1, self.zoom))
        if scale != 1:
            matrix = cv2.getRotationMatrix2D(((columns - 1) / 2, (rows - 1) / 2), 0, scale)
            image = cv2.warpAffine(image, matrix, (columns, rows))
        if self.is_inverted:
            image = cv2.cvtColor(255 - cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
        if self.has_palette:
            image = cv2.applyColorMap(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLORMAP_INFERNO)
        if self.has_overlay:
            image = image.copy()
            for x, y in np.ndindex(3, 3):
                origin = round((0.04 + 0.36 * x) * columns), round((0.08 + 0.44 * y) * rows)
                for intensity, thickness in (0, 6), (255, 2):
                    colour, font = (intensity,) * 3, cv2.FONT_HERSHEY_SIMPLEX
                    cv2.putText(
                        image, "ALT 120m SAT 17", origin, font, columns / 1280, colour, thickness
                    )
        return image
