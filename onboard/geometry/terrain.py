"""The height of the scene under the camera, learnt from frame to frame.

It is the elevation model, or level ground, plus a Gaussian process on a small lattice that moves
with the view. Roofs and crowns are part of the scene.
"""

from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np

from pilotage.onboard.arrays import Array
from pilotage.onboard.geometry.pose import Pose
from pilotage.onboard.geometry.raster import Raster, get_cell_indices

_NODES_A_SIDE = 7
_LATTICE = (
    get_cell_indices(_NODES_A_SIDE, _NODES_A_SIDE).reshape(-1, 2).astype(float) - _NODES_A_SIDE // 2
)
_NUGGET_M2 = 0.05
# Deviation and correlation length in metres: the level of the whole area, hills, local relief.
_UNSURVEYED = ((25.0, 3000.0), (14.0, 220.0), (4.0, 50.0))
_SURVEYED = ((15.0, 20000.0), (3.0, 220.0), (3.0, 50.0))


def _compute_kernel_factors(first: Array, second: Array, is_surveyed: bool) -> Array:
    """(2, first, terms, second). The kernel sums, over its terms, the product of the two axes."""
    sds, lengths = np.transpose(_SURVEYED if is_surveyed else _UNSURVEYED)[..., None]
    offsets = first.T[..., None] - second.T[:, None]
    exponents = np.square(offsets)[:, :, None] * (-0.5 / lengths**2)
    # Without AVX-512, NumPy's exponential of float64 is not vectorised.
    return np.asarray(sds * (cv2.exp(exponents) if exponents.size else exponents))


def _compute_prior_covariance(points: Array, is_surveyed: bool) -> Array:
    east, north = _compute_kernel_factors(points, points, is_surveyed)
    return np.asarray((east * north).sum(axis=1) + _NUGGET_M2 * np.eye(len(points)))


@cache
def _compute_lattice_prior(spacing_m: float | None, is_surveyed: bool) -> tuple[Array, Array]:
    """The covariance of the nodes, which is the same wherever they lie, and its inverse."""
    nodes = _LATTICE * spacing_m if spacing_m else np.empty((0, 2))
    prior = _compute_prior_covariance(nodes, is_surveyed)
    return prior, np.linalg.inv(prior)


@dataclass(frozen=True)
class TerrainModel:
    elevation: Raster | None
    takeoff_amsl_m: float
    nodes: Array  # (k, 2)
    mean: Array  # (k,) height at the nodes, above the base
    covariance: Array
    level_m: float = 0.0  # added to the base

    @classmethod
    def from_prior(
        cls, elevation: Raster | None = None, takeoff_amsl_m: float = 0.0
    ) -> "TerrainModel":
        return cls(elevation, takeoff_amsl_m, np.empty((0, 2)), np.empty(0), np.empty((0, 0)))

    @property
    def _lattice_prior(self) -> tuple[Array, Array]:
        spacing = round(float(self.nodes[1, 0] - self.nodes[0, 0]), 3) if len(self.nodes) else None
        return _compute_lattice_prior(spacing, self.elevation is not None)

    @property
    def prior_inverse(self) -> Array:
        return self._lattice_prior[1]

    def compute_base_heights(self, points: Array) -> Array:
        if self.elevation is None:
            return np.full(len(points), self.level_m)
        return self.elevation.interpolate(points) - self.takeoff_amsl_m + self.level_m

    def _compute_node_kernel(self, points: Array) -> Array:
        """(points, nodes). The lattice's diagonal gives the factors of every row and column."""
        if not len(self.nodes):
            return np.empty((len(points), 0))
        diagonal = self.nodes[:: _NODES_A_SIDE + 1]
        by_column, by_row = _compute_kernel_factors(points, diagonal, self.elevation is not None)
        kernel = by_row.transpose(0, 2, 1) @ by_column
        return np.asarray(kernel.reshape(len(points), len(self.nodes)))

    def compute_basis(self, points: Array) -> Array:
        """(n, k): the weight of each node's height at each of (n, 2) points."""
        return np.asarray(self._compute_node_kernel(points) @ self.prior_inverse)

    def compute_heights(self, points: Array) -> Array:
        relief = self._compute_node_kernel(points) @ (self.prior_inverse @ self.mean)
        return np.asarray(self.compute_base_heights(points) + relief)

    def compute_covariance(self, points: Array) -> Array:
        basis = self.compute_basis(points)
        explained = basis @ (self._lattice_prior[0] - self.covariance) @ basis.T
        return np.asarray(_compute_prior_covariance(points, self.elevation is not None) - explained)

    def compute_variances(self, points: Array) -> Array:
        """The diagonal of `compute_covariance`."""
        basis, prior = self.compute_basis(points), self._lattice_prior[0]
        prior_m2 = _compute_prior_covariance(np.zeros((1, 2)), self.elevation is not None)[0]
        return np.asarray(prior_m2 - (basis @ (prior - self.covariance) * basis).sum(axis=1))

    def recentre_lattice(self, centre: Array, span_m: float) -> "TerrainModel":
        """The same posterior on a lattice that covers a square; nodes sit on fixed world points."""
        spacing = span_m / (_NODES_A_SIDE - 2)
        nodes = (_LATTICE + np.rint(centre / spacing)) * spacing
        if np.array_equal(nodes, self.nodes):
            return self
        mean = self.compute_basis(nodes) @ self.mean
        return replace(self, nodes=nodes, mean=mean, covariance=self.compute_covariance(nodes))


def compute_scene_centre(
    pose: Pose, scene_direction: Array, terrain: TerrainModel
) -> tuple[Array, float]:
    """Intersect a ray with the terrain's base; return the point and the camera's height above it.

    `scene_direction` is the ray's east and north per metre of descent.
    """
    centre = pose.position[:2]
    for _ in range(2):
        height_m = max(float(pose.position[2] - terrain.compute_base_heights(centre[None])[0]), 1.0)
        centre = pose.position[:2] + height_m * scene_direction
    return centre, height_m
