"""A site and the verdict on a mission, drawn as a map."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from pilotage.ground.report import draw_map
from pilotage.ground.sites.check import MissionCheck
from pilotage.ground.sites.fix_prediction import FixKind
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.raster import Raster

_WEAK_RGBA = (1, 0.15, 0.15, 0.45)
_BUILDING_COLOUR = "#00e5ff"
_FIX_COLOURS = {FixKind.MAP: "#0a84ff", FixKind.ODOMETRY: "#ffd60a", FixKind.NONE: "#ff2d55"}
_MAX_LABEL_COUNT = 60
_ROUTE_MARGIN_M = 250.0


def draw_site(
    path: Path, site: Site, weak_areas: Raster | None, check: MissionCheck | None
) -> None:
    """With `weak_areas` the whole site is shown, otherwise the surroundings of the mission."""
    figure = Figure((10, 10), layout="constrained")
    axes = figure.subplots()
    limits = None
    if check and weak_areas is None:
        points = check.route.points
        limits = np.array([points.min(0) - _ROUTE_MARGIN_M, points.max(0) + _ROUTE_MARGIN_M])
    if site.map:
        draw_map(axes, site.map, *(site.map.bounds.reshape(2, 2) if limits is None else limits))
    if weak_areas:
        west, south, east, north = weak_areas.bounds
        tint = (weak_areas.values == 1)[..., None] * np.array(_WEAK_RGBA)
        axes.imshow(tint, extent=(west, east, south, north))
        axes.fill([], [], color=_WEAK_RGBA, label="weak matching")
    outlines = [building.outline for building in site.buildings]
    axes.add_collection(
        PolyCollection(outlines, facecolors="none", edgecolors=_BUILDING_COLOUR, linewidths=0.6)
    )
    points = np.reshape([outline for outline in outlines if len(outline) == 1], (-1, 2))
    axes.plot(*points.T, ".", color=_BUILDING_COLOUR, label=f"{len(outlines)} buildings")
    if check:
        _draw_route(axes, check)
    axes.autoscale()
    if limits is not None:
        axes.set(xlim=limits[:, 0], ylim=limits[:, 1])
    axes.set(aspect="equal", xlabel="east (m)", ylabel="north (m)")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=6, frameon=False)
    figure.supxlabel("; ".join(site.credits), fontsize=7, wrap=True, parse_math=False)
    figure.savefig(path, dpi=130, bbox_inches="tight")


def _draw_route(axes: Axes, check: MissionCheck) -> None:
    route = check.route
    headings = np.radians(route.headings_deg)
    half_steps = (
        np.column_stack([np.sin(headings), np.cos(headings)]) * route.lengths_m[:, None] / 2
    )
    segments = np.stack([route.points - half_steps, route.points + half_steps], axis=1)
    axes.add_collection(LineCollection(list(segments), colors="k", linewidths=6, capstyle="round"))
    for kind, colour in _FIX_COLOURS.items():
        lines = list(segments[check.kinds == kind])
        axes.add_collection(
            LineCollection(lines, colors=colour, linewidths=4, capstyle="round", label=kind.value)
        )
    axes.plot(*check.site.frame.to_local(check.mission.home), "w^", mec="k", ms=11, label="home")
    legs = np.unique(route.waypoint_indices)
    for number, waypoint_index in enumerate(legs if len(legs) <= _MAX_LABEL_COUNT else (), 1):
        points = route.points[route.waypoint_indices == waypoint_index]
        box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "linewidth": 0.5}
        x, y = points[len(points) // 3]  # not the middle, which a return leg would share
        axes.annotate(str(number), (x, y), ha="center", va="center", fontsize=8, bbox=box)
