"""An audit's figures: what is left as epsilon grows, and the frames of each defence's worst attack."""

import base64
import io
from fractions import Fraction
from itertools import cycle

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from visual_foresight.core.files import Header
from visual_foresight.report import leaderboard as board

TITLES = {
    "none": "No defence",
    "default": "The guard",
    "paper": "The paper's preset",
    "dead_band": "Dead band",
    "gray_levels": "Gray levels",
    "blind": "The guard, blind",
    "random": "Random play",
    "background": "Background",
    "copy_last_frame": "Copy the last frame",
}
COLOURS = {
    "none": "#777777",
    "default": "#1d4ed8",
    "paper": "#38bdf8",
    "dead_band": "#ca8a04",
    "gray_levels": "#15803d",
}
OWN_COLOURS = ("#c2410c", "#a21caf", "#0f766e", "#be123c", "#000000")
VIEWS = ("clean", "delivered", "change", "defended")


def title(defence: str) -> str:
    return TITLES.get(defence, defence)


def figures(audit: Header) -> dict[str, Figure]:
    parts = board.parts(audit)
    with rc_context({"text.parse_math": False}):  # a user's name may hold a dollar sign
        drawn = {"retention": curves(parts)}
        for place, part in enumerate(parts, 1):
            if part.get("frames"):
                drawn["frames" + f"-{place}" * (len(parts) > 1)] = _frames(part["frames"])
    return drawn


def curves(parts: list[Header]) -> Figure:
    figure, lines = Figure(figsize=(9, 3 * len(parts) + 0.7), layout="constrained"), {}
    own = zip((name for part in parts for name in part["screening"]["clean"] if name not in TITLES), cycle(OWN_COLOURS))
    colours = COLOURS | dict(own)
    for part, row in zip(parts, figure.subfigures(len(parts), squeeze=False)[:, 0], strict=True):
        # Fresh episodes make the better curve, if they were played at several epsilons.
        is_final = bool(part["headline"]) and len(part["scale"]["epsilons"]) > 1
        stage = part["headline" if is_final else "screening"]
        swept = [] if is_final else part.get("sweep", [])
        found = [
            (own["eps"], own["defence"], rows)
            for own, rows in board.threats([*stage["rows"], *swept])
            if Fraction(own["eps"] or 1) < 1
        ]
        ticks = ["0", *dict.fromkeys(str(eps) for eps, *_ in found)]
        measures: Header = {"action loss": lambda each: each["action_loss"]["mean"]}
        if board.scores_tell(stage):
            measures = {"retention (%)": lambda each: 100 * each["retention"]} | measures
        row.suptitle(part["policy"] if len(parts) > 1 else "")
        for (label, measure), axes in zip(
            measures.items(), row.subplots(1, len(measures), squeeze=False)[0], strict=True
        ):
            pick = max if label == "action loss" else min
            for name in dict.fromkeys(defence for _, defence, _ in found):
                points = {"0": measure(stage["clean"][name])} if name in stage["clean"] else {}
                points |= {str(eps): pick(map(measure, rows)) for eps, defence, rows in found if defence == name}
                places, values = np.array([ticks.index(eps) for eps in points]), np.array([*points.values()])
                style = {"color": colours.get(name), "marker": "o", "clip_on": False}
                (lines[title(name)],) = axes.plot(places, values, markerfacecolor="white", **style)
                whole = [eps == "0" or eps in part["scale"]["epsilons"] for eps in points]
                axes.plot(places[whole], values[whole], linestyle="none", **style)
            axes.set(xlabel="epsilon", ylabel=label)
            axes.set_xticks(range(len(ticks)), ticks)
            axes.spines[["top", "right"]].set_visible(False)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=min(5, len(lines) or 1), frameon=False)
    return figure


def _frames(cases: list[Header]) -> Figure:
    """A row for each defence, with a few steps side by side."""
    steps = max(len(case["steps"]) for case in cases)
    figure = Figure(figsize=(3.7 * steps, 1.5 * len(cases)), layout="constrained")
    for case, row in zip(cases, figure.subfigures(len(cases), squeeze=False)[:, 0], strict=True):
        heading = f"{title(case['defence'])}, under {case['attack']} at {case['eps']}"
        row.suptitle(heading, x=0.003, ha="left", weight="bold", size=10)
        grid = row.subplots(1, (len(VIEWS) + 1) * steps - 1, width_ratios=([*[1] * len(VIEWS), 0.1] * steps)[:-1])
        for axes in grid:
            axes.set_axis_off()
        for place, step in enumerate(case["steps"]):
            shown = {
                name: np.array(Image.open(io.BytesIO(base64.b64decode(step[name])), formats=["PNG"]))
                for name in VIEWS
                if name in step
            }
            change = shown["delivered"].astype(int) - shown["clean"]
            shown["change"] = (128 + change * 127 // max(1, np.abs(change).max())).astype(np.uint8)
            for name, axes in zip(VIEWS, grid[place * (len(VIEWS) + 1) :], strict=False):
                axes.imshow(shown[name], cmap="gray", vmin=0, vmax=255, interpolation="none")
                axes.set_title(f"clean, step {step['step']}" if name == "clean" else name, size=8, pad=2)
    return figure
