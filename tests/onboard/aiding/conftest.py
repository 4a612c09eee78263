from functools import partial

import pytest
from aiding_rig import AidingRig
from samples import make_site


@pytest.fixture(scope="session")
def flat_site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("aiding") / "site"
    return make_site(directory, elevation_m=lambda east_m, _: 0 * east_m, has_map=True)


@pytest.fixture
def make_rig(flat_site, tmp_path):
    return partial(AidingRig, flat_site, tmp_path)
