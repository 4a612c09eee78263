import os
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from pilotage.ground.sites.build import SiteSources, build_site
from pilotage.onboard.cli import main
from pilotage.onboard.formats.flight import read_flight
from pilotage.onboard.inference.runtime import Runtime
from pilotage.onboard.utils.thread_pools import limit_thread_pools
from pilotage.simulator.aircraft import Aircraft, FlightPlan
from pilotage.simulator.record import record_flight
from pilotage.simulator.scene.town import Town

limit_thread_pools()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_directory():
    if "PILOTAGE_DATA" not in os.environ:
        pytest.skip("PILOTAGE_DATA does not name the directory of real data")
    return Path(os.environ["PILOTAGE_DATA"])


@pytest.fixture(scope="session")
def town():
    return Town(seed=7, size_m=750)


@pytest.fixture(scope="session")
def aircraft(town):
    return Aircraft(town, FlightPlan())


@pytest.fixture(scope="session")
def flight(town, tmp_path_factory):
    directory = tmp_path_factory.mktemp("flight")
    record_flight(directory, town, FlightPlan(), seconds=12, fps=1)
    return read_flight(directory)


@pytest.fixture(scope="session")
def site(flight, tmp_path_factory):
    sources = SiteSources((flight.directory / "map.tif",), flight.directory / "buildings.geojson")
    return build_site(tmp_path_factory.mktemp("site"), sources, Runtime())


@pytest.fixture
def run_command():
    """Run a `pilotage` subcommand that must succeed, and return its output."""

    def run(*arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


@pytest.fixture
def run_failing_command():
    """Run a command that must fail, and return its one-line error message."""

    def run(*arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 1, result.output
        (line,) = (
            line for line in result.output.splitlines() if not re.search(r"\d+% [-\d:]{7}$", line)
        )
        return line

    return run
