"""Install the top-level directories as subpackages of one import name, `pilotage`."""

from setuptools import find_packages, setup

DIRECTORIES = ("onboard", "ground", "calibration", "simulator", "models")

setup(
    packages=[
        "pilotage",
        *(
            f"pilotage.{package}"
            for package in find_packages()
            if package.partition(".")[0] in DIRECTORIES
        ),
    ],
    package_dir={"pilotage": "api"} | {f"pilotage.{name}": name for name in DIRECTORIES},
)
