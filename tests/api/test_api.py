import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pilotage

ROOT = Path(__file__).parents[2]
PRINT_SETTINGS = """
import logging, os, sys
import cv2, numpy, threadpoolctl

def read_settings():
    numpy_pool = threadpoolctl.threadpool_info()[0]["num_threads"]
    logging_settings = logging.root.level, logging.root.handlers[:]
    return cv2.getNumThreads(), numpy_pool, numpy.geterr(), logging_settings, dict(os.environ)

before = read_settings()
import pilotage
flight = pilotage.open_flight(sys.argv[1])
pipeline = pilotage.Pipeline(pilotage.open_site(sys.argv[2]), flight.camera)
print(pipeline.process(next(iter(flight))).fix.source, read_settings() == before)
"""


def run_python(*arguments, directory):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stdout


def test_the_example_prints_fixes_names_and_points(flight, site, tmp_path):
    example = ROOT / "examples" / "replay_flight.py"
    output = run_python(example, flight.directory, site.directory, directory=tmp_path)
    assert len(re.findall(r"jpg: -35\.36\d+, 149\.16\d+ within", output)) == len(flight)
    assert output.count("centre pixel: -35.36") == len(flight)
    assert any(f"  {building.name}, probability" in output for building in site.buildings)


def test_using_the_api_changes_no_process_wide_setting(flight, site, tmp_path):
    assert (
        run_python("-c", PRINT_SETTINGS, flight.directory, site.directory, directory=tmp_path)
        == "map True\n"
    )


def test_weights_may_be_a_string_path():
    runtime = pilotage.Runtime(weights=str(ROOT / "models" / "weights"))
    assert runtime.compute_digest("rpn") == pilotage.Runtime().compute_digest("rpn")


def test_a_frame_that_is_not_bgr_uint8_is_rejected(flight, site):
    pipeline, observation = pilotage.Pipeline(site, flight.camera), next(iter(flight))
    for frame in (observation.frame[..., 0], observation.frame.astype(np.float32)):
        with pytest.raises(pilotage.PilotageError, match="expected BGR uint8"):
            pipeline.process(replace(observation, frame=frame))


@pytest.mark.parametrize("name", pilotage.__all__)
def test_each_export_loads_and_is_documented(name):
    assert getattr(pilotage, name).__name__ == name
    assert f"`{name}" in (ROOT / "docs" / "api.md").read_text()
