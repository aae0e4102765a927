"""Budgets for long work, and its progress on standard error."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from visual_foresight.core.errors import SettingError, require_positive

Report = Callable[[float | None, str], None]

SECONDS_BETWEEN_LOG_LINES = 30
_quiet = ContextVar("quiet", default=False)


class Budget:
    """A limit in steps, in minutes or in both; whichever runs out first ends the work."""

    def __init__(self, steps: int | None = None, minutes: float | None = None) -> None:
        require_positive("steps", steps)
        require_positive("minutes", minutes)
        if steps is None and minutes is None:
            raise SettingError("Give a budget: steps, minutes or both.")
        self.steps, self.minutes = steps, minutes
        self.start()

    def start(self, seconds_used: float = 0.0) -> None:
        """Start the clock. A resumed run passes the time that it has already had."""
        self._started = time.monotonic() - seconds_used

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def share_of_rest(self, share: float) -> "Budget":
        """A new budget with the same steps, and `share` of the minutes that are left."""
        return Budget(self.steps, self.minutes and max(1e-9, (self.minutes - self.seconds / 60) * share))

    def part(self, share: float) -> "Budget":
        """A new budget with `share` of the steps and of the minutes."""
        return Budget(self.steps and max(1, round(self.steps * share)), self.minutes and self.minutes * share)

    def used(self, steps: int) -> float:
        """The share of the budget that is gone after `steps`."""
        by_steps = steps / self.steps if self.steps else 0.0
        by_time = self.seconds / (60 * self.minutes) if self.minutes else 0.0
        return min(1.0, max(by_steps, by_time))


@contextmanager
def progress(label: str) -> Iterator[Report]:
    """Yields `report(share done or None, note)`: a bar on a terminal, a line now and then in a log.

    Work inside other work that reports its progress stays quiet.
    """
    if _quiet.get():
        yield lambda share, note: None
        return
    console = Console(stderr=True)
    with quiet(), _bar(label, console) if console.is_terminal else nullcontext(_log_lines(label, console)) as report:
        yield report


def say(line: str) -> None:
    if not _quiet.get():
        Console(stderr=True).out(line, highlight=False)


@contextmanager
def quiet() -> Iterator[None]:
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextmanager
def _bar(label: str, console: Console) -> Iterator[Report]:
    name, note = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}"))
    status = _status()
    with Progress(
        name, BarColumn(), note, console=console, transient=True, redirect_stdout=False, refresh_per_second=2
    ) as bar:
        task = bar.add_task(label, total=1.0, note="")
        yield lambda share, note: bar.update(task, completed=share, note=status(share, note))


def _log_lines(label: str, console: Console) -> Report:
    logged, status = time.monotonic(), _status()

    def report(share: float | None, note: str) -> None:
        nonlocal logged
        line = status(share, note)
        if time.monotonic() - logged >= SECONDS_BETWEEN_LOG_LINES:
            logged = time.monotonic()
            console.out(f"{label}: {line}", highlight=False)

    return report


def _status() -> Callable[[float | None, str], str]:
    started = time.monotonic()
    first_share: float | None = None  # a resumed run does not start from 0

    def status(share: float | None, note: str) -> str:
        nonlocal first_share
        first_share = (share or 0.0) if first_share is None else first_share
        if share is None or share <= first_share:
            return note
        minutes_left = (time.monotonic() - started) * (1 - share) / (share - first_share) / 60
        return f"{share:.0%}, about {minutes_left:.1f} min left. {note}"

    return status


def share_played(ended: Sequence[int], running: Sequence[int], episodes: int, max_steps: int) -> float | None:
    """The share of a measurement's steps that is done, from the lengths of its episodes. None while it is unknown.

    The first episodes to end are the shortest, so they say little until they are half of those begun.
    """
    if len(ended) < len(running) and 3 * max(running) < max_steps:
        return None

    def expected(steps: int) -> float:
        longer = [length for length in ended if length > steps]
        return sum(longer) / len(longer) if longer else min(max_steps, (1.5 if ended else 3) * steps)

    begun = sum(ended) + sum(map(expected, running))
    return (sum(ended) + sum(running)) / (begun * episodes / (len(ended) + len(running)))
