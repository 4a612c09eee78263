"""Normal equations of a least-squares problem whose blocks share only its global parameters."""

import numpy as np

from pilotage.onboard.arrays import Array


def eliminate_local_parameters(
    residuals: Array, jacobians: Array, weights: Array, global_count: int
) -> tuple[Array, Array]:
    """The Schur complement of each block.

    `residuals` and `weights` are (blocks, rows); `jacobians` is (blocks, rows, parameters), with
    the global parameters first. Returns each block's reduced system [H | g], and the matrices
    that give its local step as `matrix @ [*global_step, 1]`.
    """
    augmented = np.concatenate([jacobians, residuals[..., None]], axis=2)
    normal = (jacobians * weights[..., None]).swapaxes(1, 2) @ augmented
    local_columns = np.arange(global_count, jacobians.shape[2])
    coupling, remainder = normal[:, :, local_columns], np.delete(normal, local_columns, axis=2)
    local_steps = -np.linalg.solve(coupling[:, global_count:], remainder[:, global_count:])
    return remainder[:, :global_count] + coupling[:, :global_count] @ local_steps, local_steps
