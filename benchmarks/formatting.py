"""Where results are stored, and how figures read in the docs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from visual_foresight.core import statistics
from visual_foresight.core.files import Header

RESULTS = Path(__file__).parent.parent / "results"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))


def points(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"


def score(result: Header) -> str:
    low, high = map(points, statistics.interval(result["returns"]) or ())
    cut = f", {sum(result['cut'])} cut" if any(result["cut"]) else ""
    return f"{points(result['mean_return'])} ({low} to {high}){cut}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"
