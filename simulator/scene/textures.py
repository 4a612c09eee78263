"""The top-down texture of a layout, for one `Appearance`."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
import shapely

from pilotage.onboard.arrays import Array, Image
from pilotage.onboard.geometry.raster import Grid
from pilotage.simulator.scene.canvas import Canvas, make_rectangle
from pilotage.simulator.scene.layout import Layout, Plot
from pilotage.simulator.scene.world import Structure

_LUSH = np.array([(62, 120, 84), (52, 104, 88), (78, 136, 120), (40, 84, 52)])
_DRY = np.array([(104, 150, 164), (84, 122, 140), (126, 168, 190), (48, 78, 72)])
_HARD = np.array([(168, 176, 180), (140, 166, 190), (112, 112, 116), (190, 204, 214)])
_ROOFS = np.array(
    [
        *[(222, 226, 228), (196, 206, 214), (172, 176, 178), (204, 204, 200), (180, 196, 208)],
        *[(128, 128, 130), (84, 84, 88), (78, 98, 168), (96, 122, 176), (168, 140, 110)],
    ]
)
_CROPS = np.array(
    [(60, 128, 78), (48, 98, 60), (112, 176, 198), (74, 98, 124), (104, 134, 156), (70, 170, 160)]
)
_SNOW = np.array([238, 230, 226])
_CARS = np.array([(240, 240, 240), (30, 30, 30), (150, 150, 150), (40, 40, 170), (150, 80, 40)])


@dataclass(frozen=True)
class Appearance:
    """What differs between two images of one town."""

    seed: int  # cars, crops and what has been built or felled
    sun: Array  # east, north of the shadow of a one-metre pole
    dryness: float  # 0 in spring, 1 at the end of summer
    shadow: float  # the fraction of light that a shadow takes
    missing: float = 0.0  # the fraction of buildings and trees that are not there
    parallax: tuple[float, float] = (
        0.0,
        0.0,
    )  # a satellite's slant: roof shift per metre of height
    snow: float = 0.0  # 1 when snow covers the ground completely

    @classmethod
    def from_rng(cls, rng: np.random.Generator) -> "Appearance":
        azimuth = rng.uniform(0, 2 * np.pi)
        sun = rng.uniform(0.3, 1.0) * np.array([np.sin(azimuth), np.cos(azimuth)])
        return cls(int(rng.integers(1 << 30)), sun, rng.uniform(0, 1), rng.uniform(0.1, 0.5))

    @property
    def greens(self) -> Array:
        return np.asarray(_LUSH + self.dryness * (_DRY - _LUSH))

    def add_snow(self, colour: Array, exposure: Array | float) -> Array:
        """`colour` under the snow that settles on a surface with `exposure` from 0 to 1."""
        return np.asarray(colour + self.snow * exposure * (_SNOW - colour))


def _compute_edge_angle_deg(outline: Array) -> float:
    east, north = outline[1] - outline[0]
    return float(-np.degrees(np.arctan2(north, east)))


def _park_cars(
    canvas: Canvas, ends: Array, occupancy: float, transient_rng: np.random.Generator
) -> None:
    spaces = int(np.linalg.norm(ends[1] - ends[0]) / 2.8)
    for position in np.linspace(ends[0], ends[1], spaces)[transient_rng.random(spaces) < occupancy]:
        canvas.draw_polygon(
            make_rectangle(position, (1.5, 4.0), _compute_edge_angle_deg(ends)),
            transient_rng.choice(_CARS),
        )


def _paint_crop(
    canvas: Canvas,
    plot: Plot,
    persistent_rng: np.random.Generator,
    transient_rng: np.random.Generator,
) -> None:
    """The strips' boundaries persist; their crops and tramlines change with the season."""
    a, b, c, d = np.roll(plot.corners, persistent_rng.integers(2), axis=0)
    boundaries = [0, *np.sort(persistent_rng.uniform(0.15, 0.85, persistent_rng.integers(3))), 1]

    def get_row(fraction: float) -> Array:
        return np.array([a + fraction * (d - a), b + fraction * (c - b)])

    for low, high in pairwise(boundaries):
        outline = np.vstack([get_row(low), get_row(high)[::-1]])
        colour = transient_rng.choice(_CROPS) * transient_rng.uniform(0.85, 1.1)
        canvas.draw_polygon(outline, colour)
        spacing = transient_rng.uniform(4, 18) / np.linalg.norm(d - a)
        for fraction in np.arange(low + transient_rng.random() * spacing, high, spacing):
            canvas.draw_line(
                get_row(fraction),
                transient_rng.uniform(0.6, 2),
                colour * transient_rng.uniform(0.8, 0.97),
            )
        canvas.draw_line(outline, persistent_rng.uniform(1, 3), _LUSH[3] * 1.2, closed=True)


def _paint_plot(
    canvas: Canvas,
    plot: Plot,
    appearance: Appearance,
    persistent_rng: np.random.Generator,
    transient_rng: np.random.Generator,
) -> None:
    if plot.use == "crop":
        _paint_crop(canvas, plot, persistent_rng, transient_rng)
        return
    if plot.use == "forest":
        canvas.draw_polygon(plot.corners, appearance.greens[3] * persistent_rng.uniform(0.6, 0.9))
        return
    a, b, c, d = plot.corners
    rows = [np.array([a + t * (d - a), b + t * (c - b)]) for t in np.linspace(0.04, 0.96, 24)]
    if plot.use == "parking":
        canvas.draw_polygon(plot.corners, _HARD[2] + persistent_rng.uniform(-15, 25))
        for row in rows[2::4]:
            canvas.draw_line(row, 0.4, (215, 215, 215))
            _park_cars(canvas, row, transient_rng.uniform(0.2, 0.9), transient_rng)
        return
    soil = appearance.greens[(transient_rng if plot.use == "field" else persistent_rng).integers(3)]
    canvas.draw_polygon(plot.corners, soil * persistent_rng.uniform(0.85, 1.1))
    if plot.use == "field":
        for row in rows:
            canvas.draw_line(row, 1.5, soil * persistent_rng.uniform(0.75, 1.05))
    palette = (
        np.vstack([appearance.greens, _HARD])
        if plot.use in ("halls", "houses")
        else appearance.greens
    )
    for _ in range(persistent_rng.integers(3, 14)):
        centre = persistent_rng.dirichlet(np.ones(4)) @ plot.corners
        patch = make_rectangle(
            centre, persistent_rng.uniform(5, 34, 2), _compute_edge_angle_deg(plot.corners)
        )
        colour = persistent_rng.choice(palette) * persistent_rng.uniform(0.85, 1.1)
        canvas.draw_polygon(patch + persistent_rng.normal(0, 2, (4, 2)), colour)
    for _ in range(persistent_rng.integers(1, 4)):
        path = persistent_rng.dirichlet(np.full(4, 0.4), 3) @ plot.corners
        canvas.draw_line(path, persistent_rng.uniform(1, 3), persistent_rng.choice(_HARD))


def paint_ground(layout: Layout, appearance: Appearance, seed: int, m_per_px: float) -> Canvas:
    """Plots, paths, roads and cars. What `seed` decides is the same in every appearance."""
    side = round(layout.size_m / m_per_px)
    grid = Grid(-layout.size_m / 2, layout.size_m / 2, m_per_px)
    canvas = Canvas(grid, np.zeros((side, side, 3), np.uint8))
    persistent_rng, transient_rng = (
        np.random.default_rng(seed),
        np.random.default_rng(appearance.seed),
    )
    for plot in layout.plots:
        _paint_plot(canvas, plot, appearance, persistent_rng, transient_rng)
    canvas.add_noise(persistent_rng, 9.0, 0.06)
    if appearance.snow:
        cover = 0.9 * appearance.snow
        cv2.convertScaleAbs(canvas.values, canvas.values, 1 - cover)
        cv2.add(canvas.values, (*(cover * _SNOW), 0), canvas.values)
    contrast = 1 - 0.65 * appearance.snow
    canvas.add_noise(transient_rng, 25.0, 0.06 * contrast)
    canvas.add_noise(transient_rng, 2.0, 0.05 * contrast)
    for line, width_m in layout.roads:
        canvas.draw_line(line, width_m + 3, appearance.add_snow(_HARD[0], 0.9))
    for line, width_m in layout.roads:
        # Only the wide roads are ploughed.
        surface = appearance.add_snow(
            _HARD[2] + persistent_rng.uniform(-20, 15), 0.2 if width_m > 7 else 0.7
        )
        canvas.draw_line(line, width_m, surface)
        canvas.draw_line(line, 0.2, (190, 195, 195))
        for along in transient_rng.random(transient_rng.integers(5)):
            position = line[0] + along * (line[1] - line[0]) + transient_rng.normal(0, 1.5, 2)
            canvas.draw_polygon(
                make_rectangle(position, (4.0, 1.5), _compute_edge_angle_deg(line)),
                transient_rng.choice(_CARS),
            )
    return canvas


def cast_shadows(
    canvas: Canvas, structures: list[Structure], trees: Array, appearance: Appearance
) -> None:
    light = Canvas(canvas.grid, np.full(canvas.values.shape[:2], 255, np.uint8))
    shade = [255 * (1 - appearance.shadow)]
    for prism in (prism for structure in structures for prism in structure.prisms):
        swept = shapely.MultiPoint(
            np.vstack([prism.outline, prism.outline + appearance.sun * prism.height_m])
        )
        light.draw_polygon(shapely.get_coordinates(swept.convex_hull), shade)
    centres = trees[:, :2] + appearance.sun * trees[:, 3:] * 0.6
    light.draw_discs(centres, trees[:, 2], np.tile(shade, (len(trees), 1)))
    gain = cv2.merge([cv2.blur(light.values, (3, 3))] * 3)
    cv2.multiply(canvas.values, gain, canvas.values, scale=1 / 255)


def paint_crowns(canvas: Canvas, trees: Array, appearance: Appearance) -> None:
    """Each crown is one dark disc under nine clumps of foliage."""
    transient_rng = np.random.default_rng(appearance.seed)
    clumps = transient_rng.uniform([-0.6, -0.6, 0.7], [0.6, 0.6, 1.45], (len(trees), 9, 3))
    clumps = np.insert(clumps, 0, [0, 0, 0.75], axis=1)
    radii_m = trees[:, None, 2:3]
    centres = trees[:, None, :2] + np.multiply(appearance.parallax, trees[:, None, 3:] * 0.6)
    colours = appearance.greens[3] * (0.75 + 0.5 * (radii_m * 7 % 1)) * clumps[..., 2:]
    if appearance.snow:
        colours[:, 1:] = appearance.add_snow(
            colours[:, 1:], transient_rng.random((len(trees), 9, 1)) ** 2
        )
    canvas.draw_discs(
        (centres + radii_m * clumps[..., :2]).reshape(-1, 2),
        (radii_m[..., 0] * [1, *[0.28] * 9]).ravel(),
        colours.reshape(-1, 3),
    )


def paint_roof(canvas: Canvas, structure: Structure, appearance: Appearance) -> None:
    rng = np.random.default_rng(structure.style)
    colour = rng.choice(_ROOFS) * rng.uniform(0.9, 1.08)
    colour = appearance.add_snow(colour, 0.9 if structure.style % 5 else 0.3)  # a warm roof thaws
    angle_deg = _compute_edge_angle_deg(structure.outline)
    if any(appearance.parallax):
        canvas.draw_polygon(structure.outline, colour * 0.65)
    for prism in structure.prisms:
        outline = prism.outline + np.multiply(appearance.parallax, prism.height_m)
        canvas.draw_polygon(outline, colour * rng.uniform(0.88, 1.08))
        canvas.draw_line(outline, 0.5, colour * rng.choice([0.7, 1.15]), closed=True)
        roof = shapely.Polygon(outline)
        has_panels = rng.random() < 0.2
        for _ in range(int(roof.area / rng.uniform(14, 90))):
            size = rng.uniform([4, 1.5], [14, 3]) if has_panels else rng.uniform(0.6, 4.5, 2)
            position = rng.uniform(outline.min(axis=0), outline.max(axis=0))
            tint = (96, 72, 62) if has_panels else colour * rng.uniform(0.55, 1.25)
            fitting = make_rectangle(position, size, angle_deg)
            if shapely.contains_xy(roof, *fitting.T).all():
                canvas.draw_polygon(
                    fitting + appearance.sun * 0.8, colour * (0.9 - appearance.shadow)
                )
                canvas.draw_polygon(fitting, tint)


def paint_standing(canvas: Canvas, layout: Layout, appearance: Appearance) -> None:
    """Add shadows, crowns and roofs to painted or photographed ground."""
    transient_rng = np.random.default_rng(appearance.seed)
    structures = [s for s in layout.structures if transient_rng.random() >= appearance.missing]
    trees = layout.trees[transient_rng.random(len(layout.trees)) >= appearance.missing]
    cast_shadows(canvas, structures, trees, appearance)
    paint_crowns(canvas, trees, appearance)
    for structure in structures:
        paint_roof(canvas, structure, appearance)
    canvas.add_noise(transient_rng, 0.7, 0.04)


def paint_facade(rng: np.random.Generator) -> Image:
    """Four storeys of wall that tile seamlessly."""
    wall = rng.choice(_ROOFS[[0, 0, 1, 1, 3, 4, 5, 8]]) * rng.uniform(0.85, 1.1)
    facade = np.empty((64, 64, 3), np.float32)
    facade[:] = wall
    pitch = int(rng.choice([8, 16, 16, 32]))
    width, height = int(pitch * rng.choice([0.3, 0.5, 0.7, 1.0])), rng.integers(4, 11)
    glass = np.array([80, 68, 58]) * rng.uniform(0.5, 1.5)
    for top in range(3, 64, 16):
        for left in range((pitch - width) // 2, 64, pitch):
            facade[top : top + height, left : left + width] = glass * rng.uniform(0.7, 1.3)
    return np.asarray(np.clip(facade + rng.normal(0, 4, (64, 64, 1)), 0, 255), np.uint8)
