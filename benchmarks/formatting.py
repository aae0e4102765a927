"""How figures read in the docs."""

from collections.abc import Iterable, Sequence

from visual_foresight.core import statistics
from visual_foresight.core.files import Header
from visual_foresight.report.leaderboard import WEAK_ATTACK


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))


def title(name: str) -> str:
    return (
        f"`{name}`" if name in ("default", "paper") else name.replace("none", "no guard").replace("_", " ").capitalize()
    )


def points(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"


def score(result: Header) -> str:
    low, high = map(points, statistics.interval(result["returns"]) or ())
    return f"{points(result['mean_return'])} ({low} to {high}){_cut(result)}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def retention(result: Header, clean: Header, random: Header) -> str:
    share = statistics.retention(*(each["mean_return"] for each in (result, clean, random)))
    if share is None:
        return "undefined"
    bounds = statistics.retention_interval(*(each["returns"] for each in (result, clean, random)))
    interval = f" ({round(100 * bounds[0])} to {round(100 * bounds[1])})" if bounds else " (unbounded)"
    weak = ", attack too weak" if not is_defended(result) and share > WEAK_ATTACK else ""
    return f"{round(100 * share)}%{interval}{_cut(result)}{weak}"


def is_defended(result: Header) -> bool:
    return bool(result["guard"]) or result.get("defence", {"name": "none"})["name"] != "none"


def _cut(result: Header) -> str:
    return f", {sum(result['cut'])} cut" if any(result["cut"]) else ""
