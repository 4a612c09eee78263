"""Text in any script, as small images."""

import re
import shutil
import subprocess
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from pilotage.onboard.arrays import Image

Colour = tuple[int, int, int]
DARK, WHITE = (32, 24, 18), (255, 255, 255)
GREEN, AMBER, RED, CYAN = (120, 220, 110), (60, 190, 255), (90, 90, 255), (255, 225, 90)

# Emoji, with their joiners, variation selectors and tags. Their fonts are bitmaps without letters.
_EMOJI = re.compile(
    "[\u200d\u20e3\u231a-\u23ff\u2600-\u27bf\u2b00-\u2bff\ufe0e\ufe0f"
    "\U0001f000-\U0001faff\U000e0020-\U000e007f]"
)


@lru_cache(maxsize=64)
def _load_font(size_px: int, characters: str) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font for ASCII; for other `characters`, the installed font that covers them."""
    if characters and shutil.which("fc-match"):
        charset = " ".join(f"{ord(character):x}" for character in characters)
        command = ["fc-match", "-f", "%{file}", f"sans:color=false:scalable=true:charset={charset}"]
        font_path = subprocess.run(command, capture_output=True, text=True).stdout
        with suppress(OSError):  # no font at all, or a bitmap font without this size
            return ImageFont.truetype(font_path, size_px)
    return ImageFont.load_default(size_px)


@lru_cache(maxsize=512)
def render_label(text: str, size_px: int, foreground: Colour, background: Colour) -> Image:
    """Emoji are left out, and a `text` that has nothing else becomes a question mark."""
    text = " ".join(_EMOJI.sub("", text).split()) or "?"
    font = _load_font(size_px, "".join(sorted({c for c in text if not c.isascii()})))
    padding, height = size_px // 3, round(size_px * 1.45)
    image = Pillow.new("RGB", (round(font.getlength(text)) + 2 * padding, height), background)
    ImageDraw.Draw(image).text((padding, height / 2), text, foreground, font, anchor="lm")
    return np.asarray(image)
