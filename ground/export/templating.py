"""The formats that are rendered from `templates/`, in which every value is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from pilotage.ground.export.summary import FlightSummary
from pilotage.onboard.utils.xml_text import replace_control_characters

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_ENVIRONMENT.filters["printable"] = lambda value: replace_control_characters(str(value))


def render_template(name: str, path: Path, **context: Any) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(_ENVIRONMENT.get_template(name).generate(context))


def write_kml(summary: FlightSummary, path: Path) -> None:
    render_template("flight.kml", path, summary=summary, placemarks=list(summary.list_placemarks()))


def write_gpx(summary: FlightSummary, path: Path) -> None:
    render_template("flight.gpx", path, summary=summary, format_time=summary.format_time)
