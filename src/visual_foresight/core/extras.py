"""Libraries that only some uses need."""

from collections.abc import Iterator
from contextlib import contextmanager

from visual_foresight.core.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the import of an extra's library."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {error.name or extra}: pip install 'visual-foresight[{extra}]'."
        ) from error
