"""The compiled inner loops of the renderer.

Triangles are tested in homogeneous pixel coordinates, so none needs clipping at the near plane.
"""

import numpy as np
from numba import njit

from pilotage.onboard.arrays import Array

DETAIL_RANGE_M = 45.0
DETAIL_M_PER_PX = 0.02
_LANE_MASK = 0x00FF00FF00FF
_HAZE = (232.0, 218.0, 204.0)
_HAZE_HALF_M = 4000.0


@njit(cache=True, fastmath=True, nogil=True, error_model="numpy")
def rasterise_triangles(
    corners: Array,
    candidates: Array,
    projection: Array,
    inverse_depth: Array,
    visible: Array,
    planes: Array,
) -> None:
    """Find each pixel's nearest triangle (`visible`) and its inverse depth (`inverse_depth`).

    Only the triangles whose indices are in `candidates` are drawn.
    `planes[t, k] @ (x, y, 1)` becomes corner k's weight over depth, for triangles in view.
    """
    rows, columns = inverse_depth.shape
    p = np.empty((3, 3))
    for t in candidates:
        behind, left, right, top, bottom = 0, 1e9, -1e9, 1e9, -1e9
        for k in range(3):
            for axis in range(3):
                row, corner = projection[axis], corners[t, k]
                p[k, axis] = row[0] * corner[0] + row[1] * corner[1] + row[2] * corner[2] + row[3]
            if p[k, 2] < 0.05:
                behind += 1
            else:
                x, y = p[k, 0] / p[k, 2], p[k, 1] / p[k, 2]
                left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
        if behind == 3:
            continue
        if behind:
            left, right, top, bottom = 0, columns, 0, rows
        if right < 0 or left > columns or bottom < 0 or top > rows:
            continue
        for k in range(3):
            a, b = (k + 1) % 3, (k + 2) % 3
            planes[t, k, 0] = p[a, 1] * p[b, 2] - p[a, 2] * p[b, 1]
            planes[t, k, 1] = p[a, 2] * p[b, 0] - p[a, 0] * p[b, 2]
            planes[t, k, 2] = p[a, 0] * p[b, 1] - p[a, 1] * p[b, 0]
        volume = planes[t, 0, 0] * p[0, 0] + planes[t, 0, 1] * p[0, 1] + planes[t, 0, 2] * p[0, 2]
        if abs(volume) < 1e-9:
            continue
        for k in range(3):
            for axis in range(3):
                planes[t, k, axis] /= volume
        slope = planes[t, 0, 0] + planes[t, 1, 0] + planes[t, 2, 0]
        for line in range(int(max(np.ceil(top), 0)), int(min(bottom, rows - 1)) + 1):
            first, last, start = 0.0, columns - 1.0, 0.0
            for k in range(3):
                gain, level = planes[t, k, 0], planes[t, k, 1] * line + planes[t, k, 2]
                start += level
                if gain > 0:
                    first = max(first, -level / gain - 1e-6)
                elif gain < 0:
                    last = min(last, -level / gain + 1e-6)
                elif level < 0:
                    last = -1.0
            if first > last:
                continue
            # Unsigned indices need no wraparound check, which lets the loop be vectorised.
            for column in range(np.uint32(np.ceil(first)), np.uint32(last + 1)):
                candidate = np.float32(start + slope * column)
                is_nearer = candidate > inverse_depth[line, column]
                inverse_depth[line, column] = (
                    candidate if is_nearer else inverse_depth[line, column]
                )
                visible[line, column] = t if is_nearer else visible[line, column]


@njit(cache=True, inline="always")
def _interpolate_lanes(first: int, second: int, weight: int) -> int:
    """Blend texels whose channels lie 16 bits apart; `weight` of `second` is 0 to 256."""
    return ((first * (256 - weight) + second * weight) >> 8) & _LANE_MASK


@njit(cache=True, inline="always")
def _spread_lanes(texel: np.int64) -> int:
    """A BGRA texel as blue, red and green in lanes of 16 bits."""
    return int((texel | (texel << 24)) & _LANE_MASK)


@njit(cache=True, fastmath=True, inline="always")
def _sample_detail(detail: Array, x: float, y: float) -> float:
    """Bilinear sample of a periodic square tile whose side is a power of two."""
    mask, left, top = len(detail) - 1, int(x), int(y)
    fx, fy = x - left, y - top
    left, right, top, bottom = left & mask, (left + 1) & mask, top & mask, (top + 1) & mask
    upper = detail[top, left] * (1 - fx) + detail[top, right] * fx
    lower = detail[bottom, left] * (1 - fx) + detail[bottom, right] * fx
    return float(upper + (lower - upper) * fy)


@njit(cache=True, fastmath=True, nogil=True, error_model="numpy")
def shade_pixels(
    inverse_depth: Array,
    visible: Array,
    planes: Array,
    surfaces: tuple[Array, Array, Array],
    textures: tuple[Array, Array, Array],
    detail: Array,
    focal_px: float,
) -> Array:
    """Colour each pixel from its triangle's mipmapped texture, under haze.

    Within `DETAIL_RANGE_M`, the brightness is modulated by the tile `detail`, unless it is empty.
    """
    uv, texture, light = surfaces
    texels, table, texel_m = textures
    rows, columns = inverse_depth.shape
    image = np.empty((rows, columns, 3), np.uint8)
    detail_range_m = DETAIL_RANGE_M if len(detail) else 0.0
    for line in range(rows):
        current, start, width, height, gain, blue, green, red = -1, 0, 1, 1, 0, 0, 0, 0
        u0, du, v0, dv, detail_scale = 0.0, 0.0, 0.0, 0.0, 0.0
        for column in range(columns):
            t = visible[line, column]
            if t < 0:
                for channel in range(3):
                    image[line, column, channel] = _HAZE[channel]
                continue
            depth = 1.0 / inverse_depth[line, column]
            if t != current:  # these values are constant along the triangle's span
                current, u0, du, v0, dv = t, 0.0, 0.0, 0.0, 0.0
                for k in range(3):
                    level = planes[t, k, 1] * line + planes[t, k, 2]
                    u0, du = u0 + level * uv[t, k, 0], du + planes[t, k, 0] * uv[t, k, 0]
                    v0, dv = v0 + level * uv[t, k, 1], dv + planes[t, k, 0] * uv[t, k, 1]
                mip, footprint = 0, depth / focal_px / texel_m[texture[t]]
                while footprint > 1.4 and mip < table.shape[1] - 1:
                    mip, footprint = mip + 1, footprint / 2
                start, width = table[texture[t], mip, 0], table[texture[t], mip, 1]
                height = table[texture[t], mip, 2]
                detail_scale = texel_m[texture[t]] * (1 << mip) / DETAIL_M_PER_PX
                haze = depth / (depth + _HAZE_HALF_M)
                gain = int(light[t] * (1 - haze) * 65536)
                # Adding one level restores the mean that the two truncated blends lose.
                blue = int((_HAZE[0] * haze + 1) * 65536)
                green = int((_HAZE[1] * haze + 1) * 65536)
                red = int((_HAZE[2] * haze + 1) * 65536)
            u, v = (u0 + du * column) * depth, (v0 + dv * column) * depth
            x = min(max((u - np.floor(u)) * width - 0.5, 0.0), width - 1.01)
            y = min(max((v - np.floor(v)) * height - 0.5, 0.0), height - 1.01)
            fixed_x, fixed_y = int(x * 256), int(y * 256)
            above = np.uint64(start + (fixed_y >> 8) * width + (fixed_x >> 8))
            below, one = above + np.uint64(width), np.uint64(1)
            upper = _interpolate_lanes(
                _spread_lanes(np.int64(texels[above])),
                _spread_lanes(np.int64(texels[above + one])),
                fixed_x & 255,
            )
            lower = _interpolate_lanes(
                _spread_lanes(np.int64(texels[below])),
                _spread_lanes(np.int64(texels[below + one])),
                fixed_x & 255,
            )
            lanes, pixel_gain = _interpolate_lanes(upper, lower, fixed_y & 255), gain
            if depth < detail_range_m:
                fade = min(2 - 2 * depth / DETAIL_RANGE_M, 1.0)
                modulation = _sample_detail(detail, x * detail_scale, y * detail_scale)
                pixel_gain = int(gain * (1 + fade * modulation))
            image[line, column, 0] = min(((lanes & 255) * pixel_gain + blue) >> 16, 255)
            image[line, column, 1] = min(((lanes >> 32 & 255) * pixel_gain + green) >> 16, 255)
            image[line, column, 2] = min(((lanes >> 16 & 255) * pixel_gain + red) >> 16, 255)
    return image
