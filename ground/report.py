"""The plot of a replayed flight."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pilotage.ground.evaluation.position_scores import get_fix_positions
from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.site import Site
from pilotage.onboard.geometry.raster import Raster
from pilotage.onboard.result import Result

_MARGIN_M = 150.0
_MAP_PX = 1500
_COLOURS = {"map": "#0a84ff", "odometry": "#ff9f0a"}


def draw_report(
    path: Path, site: Site, results: Sequence[Result], reference: Array, reference_name: str
) -> None:
    figure = Figure((13, 6), layout="constrained")
    track_axes, error_axes = figure.subplots(1, 2)
    fixes = get_fix_positions(results, site.frame)
    time_s = np.array([r.time_s for r in results]) - results[0].time_s
    errors_m = np.linalg.norm(fixes - reference, axis=1)

    track_axes.plot(*reference.T, color="#ff375f", linewidth=4, label=reference_name)
    for source, colour in _COLOURS.items():
        is_source = [r.fix is not None and r.fix.source == source for r in results]
        track_axes.plot(*fixes[is_source].T, ".", color=colour, markersize=4, label=f"{source} fix")
        error_axes.plot(
            time_s[is_source], errors_m[is_source], ".", color=colour, label=f"{source} fix"
        )
    all_points = np.vstack([fixes, reference])
    if site.map and np.isfinite(all_points).any():
        draw_map(track_axes, site.map, np.nanmin(all_points, axis=0), np.nanmax(all_points, axis=0))
    track_axes.set(aspect="equal", xlabel="east (m)", ylabel="north (m)", title="Track")

    error_axes.plot(
        time_s,
        [r.fix.radius_m if r.fix else np.nan for r in results],
        color="0.3",
        label="95% radius",
    )
    for state, colour in (("absent", "0.9"), ("suspect", "#ffd9d9")):
        if any(is_in_state := [r.gps == state for r in results]):
            error_axes.fill_between(
                time_s,
                0,
                1,
                is_in_state,
                color=colour,
                label=f"GPS {state}",
                transform=error_axes.get_xaxis_transform(),
            )
    error_axes.set(
        xlabel="time (s)", ylabel="metres", ylim=(0, None), title=f"Distance from {reference_name}"
    )
    track_axes.legend(loc="upper right")
    error_axes.legend(loc="upper right")
    figure.savefig(path, dpi=110)


def draw_map(axes: Axes, imagery: Raster, low: Array, high: Array) -> None:
    """Draw the imagery between the corners `low` and `high`, with a margin."""
    left, bottom = np.maximum(
        imagery.grid.to_cells(low + np.array([-1, -1]) * _MARGIN_M), 0
    ).astype(int)
    right, top = np.maximum(imagery.grid.to_cells(high + _MARGIN_M), 0).astype(int)
    block = imagery.values[top:bottom, left:right]
    if block.size:
        west, south, east, north = Raster(imagery.grid.offset_origin(left, top), block).bounds
        stride = max(block.shape) // _MAP_PX + 1
        subsampled = Raster(imagery.grid, block[::stride, ::stride, ::-1])
        rows, columns = subsampled.values.shape[:2]
        image = subsampled.read_large_window(0, 0, columns, rows)
        axes.imshow(image, extent=(west, east, south, north))
