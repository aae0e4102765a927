"""Every error that the package raises on purpose."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class ForesightError(Exception):
    """The base of all deliberate errors. The message names the cause and, where there is one, the remedy.

    Example:
        >>> try:
        ...     vf.Attacker("fgsm", 8)
        ... except vf.ForesightError as error:
        ...     print(error)
        Epsilon is a share of the pixel range, so 8 is too large. Did you mean 8/255?
    """


class SettingError(ForesightError, ValueError):
    """An argument has a value that cannot be used."""


class ObservationError(ForesightError, ValueError):
    """An observation has the wrong shape, type or range."""


class MismatchError(ForesightError, ValueError):
    """A policy, environment, recording or guard does not fit the others."""


class FileError(ForesightError):
    """A file cannot be read or written, or does not hold what was asked for."""


class MissingExtraError(ForesightError, ImportError):
    """A library of one of the package's extras is not installed."""


class ForesightWarning(UserWarning):
    """The category of all our warnings: something is probably set up wrongly, but the work can go on.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=vf.ForesightWarning):
        ...     guard = vf.Guard.load("zoo:pong")
    """


def unknown(what: str, name: str, known: Iterable[str]) -> SettingError:
    """The error for a name that is not among `known`, with the nearest names."""
    names = list(known)
    by_lower = {each.lower(): each for each in names}
    close = [by_lower[each] for each in difflib.get_close_matches(str(name).lower(), by_lower, n=2)]
    hint = f" Did you mean {' or '.join(close)}?" if close else ""
    choices = f" Choose from: {', '.join(names)}." if len(names) <= 20 else ""
    return SettingError(f"Unknown {what} {name!r}.{hint}{choices}")


def require_among(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise unknown(what, name, known)


def choose(what: str, name: str, table: Mapping[str, T]) -> T:
    require_among(what, name, table)
    return table[name]


def require_between(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:  # also true for NaN
        raise SettingError(f"{what} must be between {low} and {high}, not {value}.")


def require_positive(what: str, value: float | None) -> None:
    """Raise unless `value` is finite and above 0. `None` passes, since it stands for "not set"."""
    if value is not None and not 0 < value < float("inf"):
        raise SettingError(f"{what} must be above 0, not {value}.")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the import of an extra's library."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {error.name or extra}: pip install 'visual-foresight[{extra}]'."
        ) from error
