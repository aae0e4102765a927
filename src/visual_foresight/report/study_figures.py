"""Figures 4 to 7 of the paper, from a study's results."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from visual_foresight.core.files import Header
from visual_foresight.report.study_tables import quality_table, recovery_table, results_of

STYLES: dict[str, dict[str, Any]] = {
    "paper": {"color": "#1d4ed8", "label": "foresight"},
    "paper_random": {"color": "#1d4ed8", "linestyle": "--", "label": "foresight, random actions"},
    "squeezing": {"color": "#c2410c", "label": "feature squeezing"},
    "squeezing_random": {"color": "#c2410c", "linestyle": "--", "label": "feature squeezing, random actions"},
    "autoencoder_error": {"color": "#15803d", "label": "autoencoder, error"},
    "autoencoder_divergence": {"color": "#15803d", "linestyle": "--", "label": "autoencoder, divergence"},
    "dropout_30": {"color": "#a21caf", "label": "dropout (its own agent)"},
    "default": {"color": "black", "label": "default preset"},
    "background": {"color": "#ca8a04", "linestyle": ":", "label": "background"},
    "copy_last_frame": {"color": "#777777", "linestyle": ":", "label": "copy the last frame"},
    "dead_band": {"color": "#ca8a04", "linestyle": ":", "label": "dead band"},
    "gray_levels": {"color": "#15803d", "linestyle": ":", "label": "gray levels"},
    "none": {"color": "#777777", "label": "no defence"},
}


def figures(study: Header) -> dict[str, Figure]:
    drawers = {
        "detection": ("figure4", _curves),
        "timeline": ("figure5", _timelines),
        "recovery": ("figure6", _returns),
        "quality": ("figure7", _quality),
    }
    return {name: _finished(draw(study)) for kind, (name, draw) in drawers.items() if results_of(study, kind)}


def _grid(rows: int, columns: int, **sharing: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(max(8, 2.6 * columns), 2.5 * rows + 0.9), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def _finished(figure: Figure) -> Figure:
    lines: dict[str, Any] = {}
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        lines |= {label: line for line, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    if lines:
        placing: dict[str, Any] = {"loc": "outside lower center", "ncols": 3, "frameon": False}
        figure.legend(list(lines.values()), list(lines), **placing)
    return figure


def _curves(study: Header) -> Figure:
    games, attacks = study["design"]["games"], study["design"]["attacks"]
    figure, grid = _grid(len(attacks), len(games), sharex=True, sharey=True)
    for row, attack in zip(grid, attacks, strict=True):
        for axes, game in zip(row, games, strict=True):
            for name, style in STYLES.items():
                victim = "dropout" if name.startswith("dropout") else "usual"
                results = results_of(study, "detection", game=game, attack=attack, surface="stack", victim=victim)
                if curves := [curve for each in results for curve in each["detectors"].get(name, {}).get("curves", [])]:
                    middle, spread = np.mean(curves, 0), np.std(curves, 0)
                    recalls = np.linspace(0, 1, len(middle))
                    axes.plot(recalls, middle, **style)
                    axes.fill_between(
                        recalls, middle - spread, middle + spread, color=style["color"], alpha=0.12, linewidth=0
                    )
            axes.set(title=f"{game}, {attack}", xlabel="recall", ylabel="precision", ylim=(0, 1.03))
            axes.label_outer()
    return figure


def _timelines(study: Header) -> Figure:
    results = results_of(study, "timeline")
    figure, grid = _grid(len(results), 2)
    for row, result in zip(grid, results, strict=True):
        for axes, (name, scores) in zip(row, result["scores"].items(), strict=True):
            axes.plot(scores, linewidth=0.6, **STYLES[name])
            for start, end in result["attacked"]:
                axes.axvspan(start, end, color="#c2410c", alpha=0.12, linewidth=0, label="attacked")
            axes.set(title=result["game"], xlabel="step", ylabel="distance" if name == "paper" else "score")
    return figure


def _returns(study: Header) -> Figure:
    games, table = study["design"]["games"], recovery_table(study)
    figure, (row,) = _grid(1, len(games))
    for axes, game in zip(row, games, strict=True):
        for name, style in STYLES.items():
            if points := [each for each in table if (each["game"], each["defence"]) == (game, name)]:
                ratios, means, low, high = (
                    np.array([each[key] for each in points], float) for key in ("ratio", "mean_return", "low", "high")
                )
                axes.plot(ratios, means, marker=".", **style)
                axes.fill_between(ratios, low, high, color=style["color"], alpha=0.1, linewidth=0)
                if name == "none" and ratios[0] == 0:
                    axes.axhline(means[0], color="#777777", linestyle="-.", linewidth=0.8, label="clean")
        axes.set(title=game, xlabel="share of steps attacked", ylabel="return")
    return figure


def _quality(study: Header) -> Figure:
    table = [row for row in quality_table(study) if row["mean_ap"] is not None]
    figure, ((axes,),) = _grid(1, 1)
    for kind, colour in (("flow", "#1d4ed8"), ("compact", "#15803d"), ("paper", "#c2410c")):
        for surface, line in (("stack", "-"), ("sensor", ":")):
            if points := [
                (row["mse"], row["mean_ap"]) for row in table if (row["predictor"], row["surface"]) == (kind, surface)
            ]:
                axes.semilogx(
                    *np.transpose(points), color=colour, linestyle=line, marker="o", label=f"{kind} network, {surface}"
                )
    axes.set(
        title=study["design"]["quality_game"], xlabel="held-out MSE of the predictor", ylabel="mean average precision"
    )
    return figure
