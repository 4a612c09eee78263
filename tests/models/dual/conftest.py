from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from pilotage.models.dual.imagery import pack_imagery
from pilotage.models.dual.sampler import ImagerySampler


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def sampler(town, tmp_path_factory):
    """Two places of different sizes, one of them with two dates."""
    directory, image = tmp_path_factory.mktemp("imagery"), town.satellite.values
    tiles = {"a_1": image[:300, :340], "a_2": image[:300, :340], "b_1": image[500:900, 500:900]}
    for name, tile in tiles.items():
        cv2.imwrite(directory / f"{name}.png", np.ascontiguousarray(tile))
    places = [sorted(directory.glob(f"{name}_*")) for name in "ab"]
    with ThreadPoolExecutor(1) as executor:
        return ImagerySampler(pack_imagery(places, executor), torch.device("cpu"))
