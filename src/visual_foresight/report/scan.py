"""The page of a scan."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from visual_foresight.core import statistics
from visual_foresight.core.files import Header
from visual_foresight.core.frames import Array
from visual_foresight.report.pages import png_uri, render, svg_uri

MOST_POINTS, MOST_ROWS = 2000, 500


class Snapshot(NamedTuple):
    """The step at which an incident opened, as (colours, height, width) bytes."""

    seen: Array
    predicted: Array
    misfit: Array


def scan_page(summary: Header, episodes: list[Array], snapshots: dict[tuple[int, int], Snapshot]) -> str:
    rows = []
    for incident in summary["incidents"][:MOST_ROWS]:
        snapshot = snapshots.get((incident["episode"], incident["first_step"]))
        rows.append(incident | {"images": _images(snapshot) if snapshot else {}})
    return render(
        "scan.html", scan=summary, rows=rows, chart=svg_uri(_chart(np.concatenate(episodes), summary["threshold"]))
    )


def _images(snapshot: Snapshot) -> dict[str, str]:
    gap = np.maximum(snapshot.misfit, np.abs(snapshot.seen.astype(int) - snapshot.predicted))
    frames = {
        "seen": snapshot.seen,
        "predicted": snapshot.predicted,
        "where it was wrong": 255 * np.log1p(gap) / np.log(256),
    }
    return {name: png_uri(frame.astype(np.uint8)) for name, frame in frames.items()}


def _chart(steps: Array, threshold: float | None) -> Figure:
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    axes = figure.subplots()
    # A long log shows the highest score of each stretch, so that no spike is lost.
    starts = np.arange(0, len(steps), -(-len(steps) // MOST_POINTS))
    axes.plot(starts, np.maximum.reduceat(steps["score"], starts), color="#1d4ed8", linewidth=0.7)
    spans = [(start, end - start) for start, end in statistics.runs(steps["incident"])[:MOST_POINTS]]
    axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), color="#c2410c", alpha=0.15)
    if threshold is not None:
        axes.axhline(threshold, color="black", linestyle="--", linewidth=1)
    axes.set_yscale("symlog", linthresh=1)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="step, through all episodes", ylabel="guard's score", xlim=(0, len(steps)), ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    return figure
