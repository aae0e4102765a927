"""What a reader finds in a file."""

from collections.abc import Callable
from typing import Any, NamedTuple

from visual_foresight.core.spec import Bounds


class Found(NamedTuple):
    """`None` stands for what the file does not say."""

    network: Callable[..., Any]
    output: str | None = None
    input_range: float | None = None
    input_shape: tuple[int, ...] | None = None
    preprocessing: str | None = None
    bounds: Bounds | None = None
