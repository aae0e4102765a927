"""The demo's page."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from visual_foresight.core.frames import Array
from visual_foresight.report.pages import png_uri, render, svg_uri

SHEET_COLUMNS = 30
CHART_LEFT, CHART_RIGHT = 0.08, 0.98  # the page lays its time cursor over the chart
COLOURS = {"clean": "#777777", "attacked": "#c2410c", "guarded": "#1d4ed8"}


@dataclass
class Play:
    """One episode. The frames may stop before it does."""

    result: Any = None
    scores: list[float] = field(default_factory=list)
    distances: list[float] = field(default_factory=list)
    alarms: list[bool] = field(default_factory=list)
    clean_frames: list[Array] = field(default_factory=list)
    delivered_frames: list[Array] = field(default_factory=list)
    predicted_frames: list[Array] = field(default_factory=list)


@dataclass
class Clip:
    """A short play in some trouble: the results without the guard and with it, and what the guard saw and said."""

    bare: Any = None
    guarded: Any = None
    delivered_frames: list[Array] = field(default_factory=list)
    repaired_frames: list[Array] = field(default_factory=list)
    messages: list[str | None] = field(default_factory=list)


def demo_page(game: str, attack: str, plays: dict[str, Play], at_rest: Play, clips: dict[str, Clip]) -> str:
    """The demo's HTML. `at_rest` is guarded play with no attack."""
    guarded = plays["guarded"]
    change = np.array(guarded.delivered_frames, np.int16) - np.array(guarded.clean_frames)
    gain = max(1, 50 // max(1, int(np.abs(change).max())))
    films = {name: np.array(play.clean_frames) for name, play in plays.items()} | {
        "observed": np.array(guarded.delivered_frames),
        "predicted": np.array(guarded.predicted_frames),
        "perturbation": (128 + gain * change).astype(np.uint8),
    }
    film_steps = max(len(film) for film in films.values())
    for place, clip in enumerate(clips.values()):
        films[f"delivered-{place}"], films[f"repaired-{place}"] = map(
            np.array, (clip.delivered_frames, clip.repaired_frames)
        )
    steps = max(len(play.scores) for play in plays.values())
    data = {
        "films": {name: {"frames": len(film), "sheet": png_uri(_sheet(film))} for name, film in films.items()},
        "columns": SHEET_COLUMNS,
        "scores": {name: play.scores[:film_steps] for name, play in plays.items()},
        "alarms": guarded.alarms[:film_steps],
        "messages": [clip.messages for clip in clips.values()],
        "chart": {"left": CHART_LEFT, "right": CHART_RIGHT, "steps": steps},
    }
    return render(
        "demo.html",
        game=game,
        attack=attack,
        results={name: play.result for name, play in plays.items()},
        clips=clips,
        colours=COLOURS,
        gain=gain,
        size=change.shape[2:],
        film_steps=film_steps,
        chart=svg_uri(_chart(plays, at_rest, steps)),
        data=data,
    )


def _sheet(film: Array) -> Array:
    """All frames in one image, in rows."""
    colours, height, width = film.shape[1:]
    padded = np.pad(film, ((0, -len(film) % SHEET_COLUMNS), (0, 0), (0, 0), (0, 0)))
    rows = padded.reshape(-1, SHEET_COLUMNS, colours, height, width).transpose(2, 0, 3, 1, 4)
    return rows.reshape(colours, -1, SHEET_COLUMNS * width)


def _chart(plays: dict[str, Play], at_rest: Play, steps: int) -> Figure:
    figure = Figure(figsize=(9, 4.6))
    figure.subplots_adjust(left=CHART_LEFT, right=CHART_RIGHT, top=0.93, bottom=0.11, hspace=0.3)
    detector, returns = figure.subplots(2, sharex=True)
    detector.plot(plays["guarded"].distances, color=COLOURS["guarded"], linewidth=1, label="under attack")
    detector.plot(at_rest.distances, color=COLOURS["clean"], linewidth=0.6, label="no attack")
    detector.axhline(plays["guarded"].result["guard"]["threshold"], color="black", linestyle="--", label="threshold")
    detector.set_yscale("symlog", linthresh=1)
    detector.yaxis.set_major_formatter("{x:g}")
    detector.set(ylabel="guard's score", ylim=(0, 2 * max(1, *plays["guarded"].distances)))
    for name, play in plays.items():
        returns.plot(play.scores, color=COLOURS[name], linewidth=4 if name == "clean" else 1.5, label=name)
    returns.set(xlabel="step", ylabel="episode score", xlim=(0, steps))
    for axes in (detector, returns):
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, frameon=False, borderaxespad=0)
    return figure
