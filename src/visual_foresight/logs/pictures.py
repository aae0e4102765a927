"""Frames that are stored as single images."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from visual_foresight.core.frames import Array
from visual_foresight.logs.dataset import MOST_PIXELS
from visual_foresight.logs.findings import FlawError, flaws_of, require_at_most

FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM")  # Pillow hands some others to another program


def picture(path: Path, contents: bytes | None = None) -> Array:
    """The image at `path`, or the one that was stored in that file as `contents`."""
    source = path if contents is None else io.BytesIO(contents)
    with flaws_of(path, SyntaxError, Image.DecompressionBombError), Image.open(source, formats=FORMATS) as image:
        require_at_most(path, image.width * image.height, MOST_PIXELS, "pixels in a frame")
        if image.mode.startswith(("I", "F")):
            raise FlawError("unreadable", f"{path} has images of more than 8 bits, such as depth maps.")
        return np.array(image.convert("RGB"))
