"""A raster's bands as 8-bit BGR: band order, palettes, no-data values and contrast."""

import logging
import re
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from pilotage.ground.importers.rasters import RasterSource
from pilotage.onboard.arrays import Array
from pilotage.onboard.errors import PilotageError

log = logging.getLogger(__name__)

_SAMPLE_PX = 512
_FLOAT_NODATA_BELOW = -9998
_COLLAR_MIN_INTENSITY = 250  # JPEG compression leaves a white border slightly grey
_COLLAR_MIN_SHARE = 0.005


class ImageryReader:
    """`rgb_bands` numbers red, green and blue from 1, in place of what the file states."""

    def __init__(self, source: RasterSource, rgb_bands: Sequence[int] | None = None) -> None:
        self._path, self._dataset = source.path, source.dataset
        if rgb_bands and max(rgb_bands) > self._dataset.count:
            raise PilotageError(
                f"{source.path} has {self._dataset.count} bands; --bands names {max(rgb_bands)}"
            )
        self._rgb_bands = rgb_bands
        self._dtype = np.dtype(self._dataset.dtypes[0])
        self._has_palette = self._dataset.colorinterp[0] == ColorInterp.palette
        self._full_window = Window(0, 0, self._dataset.width, self._dataset.height)
        self._sample_shape = tuple(min(side, _SAMPLE_PX) for side in self._dataset.shape)

    @property
    def needs_stretch(self) -> bool:
        return self._dtype != np.uint8 and not self._has_palette

    def sample_intensities(self) -> Array:
        values, mask = self._read_raw(self._full_window, self._sample_shape)
        return np.asarray(values[mask > 0].ravel(), np.float32)

    def read_window(
        self, intensity_range: tuple[float, float], window: Window, shape: tuple[int, int]
    ) -> tuple[Array, Array]:
        """BGR and its mask; `intensity_range` maps to black and white unless the data is 8-bit."""
        values, mask = self._read_raw(window, shape)
        if self.needs_stretch:
            low, high = intensity_range
            scaled = (values.clip(low, high).astype(np.float32) - low) * (255 / (high - low))
            values = np.nan_to_num(scaled, copy=False).clip(1, 255).astype(np.uint8)
        elif self._white_collar is not None:
            mask &= ~(self._sample_collar(window, shape) & _find_white(values))
        if cv2.countNonZero(mask) < mask.size:
            values = cv2.copyTo(values, mask)
        return values, mask

    def _read_raw(self, window: Window, shape: tuple[int, ...]) -> tuple[Array, Array]:
        dataset = self._dataset
        if self._has_palette:
            values = self._palette[dataset.read(1, window=window, out_shape=shape)]
        else:
            values = np.empty((*shape, 3), self._dtype)
            dataset.read(self._bgr_bands, window=window, out=values.transpose(2, 0, 1))
        mask = ~self._find_nodata(values)
        if self._alpha_band:
            alpha = dataset.read(self._alpha_band, window=window, out_shape=shape)
            mask &= (alpha > 0).view(np.uint8) * np.uint8(255)
        elif dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]:
            mask &= dataset.read_masks(1, window=window, out_shape=shape)
        return values, mask

    def _find_nodata(self, values: Array) -> Array:
        """255 where all bands hold a no-data value; one saturated band is still imagery."""
        nodata = None if self._has_palette else self._dataset.nodata
        if values.dtype == np.uint8:
            is_nodata: Array = cv2.inRange(values, np.zeros(3), np.zeros(3))
            if nodata:
                is_nodata |= cv2.inRange(values, np.full(3, nodata), np.full(3, nodata))
            return is_nodata
        blue, green, red = values.transpose(2, 0, 1)
        sentinels = [0] if nodata is None else [0, nodata]
        if values.dtype.kind in "iu":
            sentinels.append(np.iinfo(values.dtype).max)
        is_nodata = (blue == green) & (green == red) & np.isin(blue, sentinels)
        for band in (blue, green, red) if values.dtype.kind != "u" else ():
            is_nodata |= ~np.isfinite(band) | (band < np.float32(_FLOAT_NODATA_BELOW))
        return np.asarray(is_nodata.view(np.uint8) * np.uint8(255))

    @cached_property
    def _palette(self) -> Array:
        """BGR by index; black for transparent entries and the no-data index."""
        palette = np.zeros((np.iinfo(self._dtype).max + 1, 3), np.uint8)
        for index, (red, green, blue, alpha) in self._dataset.colormap(1).items():
            if alpha and index != self._dataset.nodata and index < len(palette):
                palette[index] = blue, green, red
        return palette

    @cached_property
    def _alpha_band(self) -> int | None:
        """GDAL labels any fourth 8-bit band as alpha, near infrared too, so its values decide."""
        dataset = self._dataset
        is_labelled = dataset.colorinterp[-1] == ColorInterp.alpha
        if not is_labelled and dataset.count not in (2, 4):
            return None
        side = min(_SAMPLE_PX, *dataset.shape)
        centre = Window((dataset.width - side) // 2, (dataset.height - side) // 2, side, side)
        sample = dataset.read(dataset.count, window=centre)
        is_binary = np.isin(sample, (0, sample.max())).mean() > 0.9
        return int(dataset.count) if is_binary and (is_labelled or sample.any()) else None

    @cached_property
    def _bgr_bands(self) -> list[int]:
        if self._rgb_bands:
            return list(self._rgb_bands)[::-1]
        # Descriptions come first: GDAL labels three 8-bit bands as RGB whatever they hold.
        for labels in (self._dataset.descriptions, [c.name for c in self._dataset.colorinterp]):
            blue, green, red = (_find_band(labels, colour) for colour in ("blue", "green", "red"))
            if green and red:
                return [blue or green, green, red]  # colour infrared has no blue
        if self._dataset.count - bool(self._alpha_band) > 3:
            log.warning(
                "%s has %d unlabelled bands: 1,2,3 are taken as RGB; --bands sets another order",
                *(self._path, self._dataset.count),
            )
        return [3, 2, 1] if self._dataset.count >= 3 else [1, 1, 1]

    @cached_property
    def _white_collar(self) -> Array | None:
        """A coarse mask of the white regions that reach a corner and are not declared no-data."""
        corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
        windows = (Window(x, y, 1, 1) for y, x in corners * (np.array(self._dataset.shape) - 1))
        pixels = (self._read_raw(window, (1, 1)) for window in windows)
        if not any(mask.all() and _find_white(values).all() for values, mask in pixels):
            return None
        is_white = _find_white(self._read_raw(self._full_window, self._sample_shape)[0])
        labels = cv2.connectedComponents(is_white)[1]
        collar = np.isin(labels, labels[tuple(-corners.T)]).view(np.uint8) * is_white
        if np.count_nonzero(collar) < _COLLAR_MIN_SHARE * collar.size:
            return None
        return cv2.dilate(collar, np.ones((5, 5), np.uint8))

    def _sample_collar(self, window: Window, shape: tuple[int, int]) -> Array:
        assert self._white_collar is not None
        indices = (
            (np.linspace(start, stop - 1, count) * coarse_side / side).astype(int)
            for (start, stop), count, coarse_side, side in zip(
                window.toranges(), shape, self._sample_shape, self._dataset.shape, strict=True
            )
        )
        return np.asarray(self._white_collar[np.ix_(*indices)])


def _find_white(image: Array) -> Array:
    return cv2.inRange(image, np.full(3, float(_COLLAR_MIN_INTENSITY)), np.full(3, 255.0))


def _find_band(labels: Sequence[str | None], colour: str) -> int | None:
    for number, label in enumerate(labels, 1):
        words = re.findall("[a-z]+", (label or "").lower())
        is_other = {"edge", "coastal", "infra", "near"} & set(words)
        if words == [colour[0]] or (colour in words and not is_other):
            return number
    return None
