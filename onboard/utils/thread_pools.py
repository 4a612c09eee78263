"""Process-wide thread pool limits. Commands apply them; the library never does."""

import cv2
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the limit covers it)
from threadpoolctl import threadpool_limits


def limit_thread_pools() -> None:
    """Matrices and images are small, and spinning pools take cores from the networks."""
    threadpool_limits(1, "blas")
    cv2.setNumThreads(1)
