"""Worker processes that prepare training data."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import cv2


def configure_opencv() -> None:
    cv2.setNumThreads(1)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # GeoTIFF tags are unknown


def create_worker_pool() -> ProcessPoolExecutor:
    """Start up to one process for each core; spawned, because CUDA does not survive a fork."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(mp_context=context, initializer=configure_opencv)
