"""What every page needs to stand alone: no file beside it, and no network."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from visual_foresight.frames import Array


def render(template: str, **values: Any) -> str:
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    templates.filters["percent"] = lambda share: f"{100 * share:.3g}%"
    return templates.get_template(template).render(**values)


def png_uri(pixels: Array) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return _data_uri("image/png", buffer.getvalue())


def svg_uri(figure: Figure) -> str:
    return _data_uri("image/svg+xml", figure_bytes(figure, "svg"))


def figure_bytes(figure: Figure, kind: str) -> bytes:
    """The same figure gives the same bytes."""
    buffer = io.BytesIO()
    with rc_context({"svg.hashsalt": "fixed"}):
        figure.savefig(
            buffer, format=kind, metadata={"Date" if kind == "svg" else "CreationDate": None, "Creator": None}
        )
    return buffer.getvalue()


def _data_uri(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
