"""What every page needs to stand alone: no file beside it, and no network."""

import base64
import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from visual_foresight.core.frames import Array

FORMULA = re.compile(r"[=+@]|-(?![\d. -]+$)")  # a list of scores may start with a minus


def render(template: str, **values: Any) -> str:
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    templates.filters["percent"] = lambda share: f"{100 * share:.3g}%"
    return templates.get_template(template).render(**values)


def png_text(frame: Array) -> str:
    """A frame of (colours, height, width) bytes as a PNG, in base64."""
    buffer = io.BytesIO()
    Image.fromarray(frame[0] if len(frame) == 1 else frame.transpose(1, 2, 0)).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def png_uri(frame: Array) -> str:
    return f"data:image/png;base64,{png_text(frame)}"


def webp_uri(frames: Sequence[Array], fps: float = 1) -> str:
    """Photographs of (height, width, 3) bytes. Several make a clip that loops."""
    (first, *rest), buffer = map(Image.fromarray, frames), io.BytesIO()
    first.save(buffer, "WEBP", save_all=True, append_images=rest, duration=round(1000 / fps), quality=70)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def svg_uri(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(figure_bytes(figure, 'svg')).decode()}"


def figure_bytes(figure: Figure, kind: str) -> bytes:
    """The same figure gives the same bytes."""
    buffer = io.BytesIO()
    with rc_context({"svg.hashsalt": "fixed"}):
        figure.savefig(
            buffer, format=kind, metadata={"Date" if kind == "svg" else "CreationDate": None, "Creator": None}
        )
    return buffer.getvalue()


def figure_files(figures: Mapping[str, Figure], folder: Path) -> dict[Path, bytes | str]:
    return {
        folder / "figures" / f"{name}.{kind}": figure_bytes(figure, kind)
        for name, figure in figures.items()
        for kind in ("svg", "pdf")
    }


def as_csv(table: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in (columns or table[0], *(each.values() for each in table)):
        writer.writerow(f"'{each}" if isinstance(each, str) and FORMULA.match(each) else each for each in row)
    return text.getvalue()
