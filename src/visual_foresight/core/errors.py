"""Every error that the package raises on purpose."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class ForesightError(Exception):
    """Base of all deliberate errors. The message names the cause and, where there is one, the remedy."""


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
    """Something is probably set up wrongly, but the work can go on."""


def unknown(what: str, name: str, known: Iterable[str]) -> SettingError:
    """The error for a name that is not among `known`, with the nearest names."""
    names = list(known)
    by_lower = {each.lower(): each for each in names}
    close = [by_lower[each] for each in difflib.get_close_matches(str(name).lower(), by_lower, n=2)]
    hint = f" Did you mean {' or '.join(close)}?" if close else ""
    choices = f" Choose from: {', '.join(names)}." if len(names) <= 20 else ""
    return SettingError(f"Unknown {what} {name!r}.{hint}{choices}")


def choose(what: str, name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise unknown(what, name, table)
    return table[name]


def require_between(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:  # also true for NaN
        raise SettingError(f"{what} must be between {low} and {high}, not {value}.")


def require_positive(what: str, value: float | None) -> None:
    """`None` passes: it stands for "not set"."""
    if value is not None and not 0 < value < float("inf"):
        raise SettingError(f"{what} must be above 0, not {value}.")
