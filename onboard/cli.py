"""The `pilotage` command. Subcommands are entry points, imported only when used."""

import logging
import re
import sys
from importlib.metadata import entry_points, requires

import click

from pilotage.onboard.errors import PilotageError

_ENTRY_POINT_GROUP = "pilotage.commands"


def _describe_missing_module(module_name: str) -> str:
    """Name the extra that has the module's distribution. Most belong to `ground`."""
    package = module_name.partition(".")[0]
    pattern = rf"{package.replace('_', '-')}\b.*extra == .(\w+)"
    matches = (re.match(pattern, line, re.IGNORECASE) for line in requires("pilotage") or ())
    extra = next((match[1] for match in matches if match), "ground")
    return (
        f"this command needs {package}, which is not installed: "
        f"in Pilotage's source directory, run {sys.executable} -m pip install '.[{extra}]'"
    )


def _make_unavailable_command(name: str, error: ModuleNotFoundError) -> click.Command:
    def raise_error(**_arguments: object) -> None:
        raise error

    return click.Command(
        name,
        {"ignore_unknown_options": True},
        raise_error,
        [click.Argument(["arguments"], nargs=-1)],
        help=f"Not installed: it needs {error.name}.",
    )


class _LazyGroup(click.Group):
    def list_commands(self, _context: click.Context) -> list[str]:
        return sorted(entry_points(group=_ENTRY_POINT_GROUP).names)

    def get_command(self, _context: click.Context, name: str) -> click.Command | None:
        points = entry_points(group=_ENTRY_POINT_GROUP, name=name)
        try:
            return next((point.load() for point in points), None)
        except ModuleNotFoundError as error:
            return _make_unavailable_command(name, error)

    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except PilotageError as error:
            raise click.ClickException(" ".join(str(error).splitlines())) from None
        except OSError as error:
            prefix = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{prefix}{error.strerror or error}") from None
        except ModuleNotFoundError as error:
            if not error.name or error.name.startswith("pilotage"):
                raise
            raise click.ClickException(_describe_missing_module(error.name)) from None


@click.group(cls=_LazyGroup)
@click.version_option(package_name="pilotage")
def main() -> None:
    """Name the buildings that a drone sees, and fix its position without GPS."""
    logging.basicConfig(stream=sys.stderr, format="%(levelname)s %(message)s")
    logging.getLogger("rasterio").setLevel(logging.ERROR)  # its warnings repeat our errors
