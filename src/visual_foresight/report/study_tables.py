"""A study's results as tables, and the paper's claims held against them."""

from collections.abc import Iterable, Iterator
from itertools import groupby, product
from typing import Any

import numpy as np

from visual_foresight.core import statistics
from visual_foresight.core.files import Header

# Read by eye from the paper's plots.
PAPERS_AP = {
    "fgsm": {"Pong": 0.93, "Seaquest": 0.94, "Freeway": 0.99, "ChopperCommand": 0.90, "MsPacman": 0.85},
    "bim": {"Pong": 0.91, "Seaquest": 0.96, "Freeway": 0.99, "ChopperCommand": 0.85, "MsPacman": 0.92},
    "cw": {"Pong": 0.85, "Seaquest": 0.91, "Freeway": 0.99, "ChopperCommand": 0.91, "MsPacman": 0.75},
}
PAPERS_MEAN_AP = 0.91
ANSWERS = {None: "undecided", True: "yes", False: "no"}
AVERAGED = ("average_precision", "chance_level", "recall", "alarms_on_negatives")
CHANGED = ("changed_on_positives", "changed_on_negatives")  # of the default preset's actions
BASELINES = {
    "squeezing": "usual",
    "autoencoder_error": "usual",
    "autoencoder_divergence": "usual",
    "dropout_30": "dropout",
}


def results_of(study: Header, figure: str, **wanted: Any) -> list[Header]:
    return [each for each in study["results"] if (wanted | {"figure": figure}).items() <= each.items()]


def _grouped(results: Iterable[Header], *keys: str) -> Iterator[tuple[Header, list[Header]]]:
    def place(result: Header) -> list[Any]:
        return [result[key] for key in keys]

    for values, group in groupby(sorted(results, key=place), place):
        yield dict(zip(keys, values, strict=True)), list(group)


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def detection_table(study: Header) -> list[Header]:
    """Average precision over all runs together, and its spread over the runs that had 100 positives."""
    rows = []
    for place, group in _grouped(results_of(study, "detection"), "game", "attack", "surface", "victim"):
        for name in group[0]["detectors"]:
            found = [result["detectors"][name] for result in group]
            by_run = [each for result in found for each in result["by_game"] if each is not None]
            is_papers = (name, place["surface"], place["victim"]) == ("paper", "stack", "usual")
            row = {
                **{key: mean(each[key] for each in found) for key in AVERAGED},
                **{key: mean(each.get(key) for each in found) for key in CHANGED},
                **{key: sum(each[key] for each in found) for key in ("positives", "negatives")},
                "spread_over_runs": float(np.std(by_run)) if len(by_run) > 1 else None,
                "distinct_games": sum(result["distinct_games"] for result in group),
                "paper_read_by_eye": PAPERS_AP.get(place["attack"], {}).get(place["game"]) if is_papers else None,
            }
            rows.append(place | {"detector": name} | row)
    return rows


def recovery_table(study: Header) -> list[Header]:
    rows = []
    for place, group in _grouped(results_of(study, "recovery"), "game", "defence", "ratio"):
        returns = [each for result in group for each in result["returns"]]
        low, high = statistics.interval(returns) or (None, None)
        row = {
            "cut_games": sum(sum(each["cut"]) for each in group),
            "distinct_games": sum(each["distinct_games"] for each in group),
            "returns": " ".join(f"{each:g}" for each in returns),
        }
        rows.append(place | {"mean_return": mean(returns), "low": low, "high": high} | row)
    return rows


def quality_table(study: Header) -> list[Header]:
    return [
        place
        | {
            "updates": points[0]["updates"],
            "mse": points[0]["mse"],
            "mean_ap": mean(each["average_precision"] for each in points),
        }
        for place, group in _grouped(results_of(study, "quality"), "predictor", "surface")
        for points in zip(*(result["snapshots"] for result in group), strict=True)
    ]


def claims_table(study: Header) -> list[Header]:
    findings = {
        "Foresight detects better than all three baselines, in every game (Figure 4)": _beats_baselines(study),
        f"Its mean average precision is about {PAPERS_MEAN_AP} (read by eye)": _mean_precision(study),
        "The distance rises while an attack lasts (Figure 5)": _distance_rises(study),
        "Under attack, acting on the prediction scores more than the alternatives (Figure 6)": _recovers(study),
        "A better predictor detects better (Figure 7)": _quality_helps(study),
    }
    return [
        {"claim": claim, "here": detail or "not measured", "holds": ANSWERS[holds]}
        for claim, (holds, detail) in findings.items()
    ]


Finding = tuple[bool | None, str]


def _precisions(study: Header) -> dict[tuple[str, str, str, str], float]:
    rows = [row for row in detection_table(study) if row["surface"] == "stack" and row["average_precision"] is not None]
    return {(row["game"], row["attack"], row["victim"], row["detector"]): row["average_precision"] for row in rows}


def _beats_baselines(study: Header) -> Finding:
    found = _precisions(study)
    contests = [key for key in found if BASELINES.get(key[3]) == key[2]]
    if not contests:
        return None, ""
    lost = [
        {"game": game, "attack": attack, "baseline": baseline}
        for game, attack, victim, baseline in contests
        if found[game, attack, victim, baseline] >= found[game, attack, victim, "paper"]
    ]
    wins = f"it wins {len(contests) - len(lost)} of {len(contests)} contests"
    if lost:
        return False, f"{wins}, and not against {_losses(lost)}"
    planned = product(study["design"]["games"], study["design"]["attacks"], BASELINES.items())
    unheld = sum((game, attack, victim, baseline) not in found for game, attack, (baseline, victim) in planned)
    return (None, f"{wins}, and {unheld} are not measured") if unheld else (True, wins)


def _losses(lost: list[Header]) -> str:
    """The games that are lost to one baseline under the same attacks, named together."""
    by_game = [
        place | {"attacks": ", ".join(each["attack"] for each in group)}
        for place, group in _grouped(lost, "baseline", "game")
    ]
    return "; ".join(
        f"{place['baseline']} ({place['attacks']}) in {', '.join(each['game'] for each in group)}"
        for place, group in _grouped(by_game, "baseline", "attacks")
    )


def _mean_precision(study: Header) -> Finding:
    """The paper's mean is over its own games and attacks, so only a study with all of them can decide it."""
    papers = {(game, attack): value for attack, games in PAPERS_AP.items() for game, value in games.items()}
    ours = {key[:2]: value for key, value in _precisions(study).items() if key[2:] == ("usual", "paper")}
    if not (shared := [key for key in papers if key in ours]):
        return None, ""
    here, there = (float(np.mean([each[key] for key in shared])) for each in (ours, papers))
    if len(shared) < len(papers):
        return None, f"{here:.3f} on {len(shared)} of {len(papers)} pairs of game and attack (the paper: {there:.2f})"
    return here >= PAPERS_MEAN_AP, f"{here:.3f}"


def _distance_rises(study: Header) -> Finding:
    levels = {}
    for result in results_of(study, "timeline"):
        scores = np.array(result["scores"]["paper"])
        attacked = np.zeros(len(scores), bool)
        for start, end in result["attacked"]:
            attacked[start:end] = True
        if attacked.any():
            levels[result["game"]] = scores[~attacked].mean(), scores[attacked].mean()
    detail = "; ".join(f"{game}: from {quiet:.2f} to {loud:.2f}" for game, (quiet, loud) in levels.items())
    return all(loud > quiet for quiet, loud in levels.values()) if levels else None, detail


def _recovers(study: Header) -> Finding:
    rows = [
        row
        for row in recovery_table(study)
        if row["ratio"] == max(study["design"]["ratios"]) and row["low"] is not None
    ]
    outcomes, details = [], []
    for place, group in _grouped(rows, "game"):
        ours = next((row for row in group if row["defence"] == "paper"), None)
        others = [row for row in group if row["defence"] in ("none", "paper_random", "squeezing", "squeezing_random")]
        if ours and others:
            best = max(others, key=lambda row: row["mean_return"])
            outcomes.append(True if ours["low"] > best["high"] else False if ours["high"] < best["low"] else None)
            details.append(
                f"{place['game']}: {ours['mean_return']:.4g} against {best['mean_return']:.4g} ({best['defence']})"
            )
    return False if False in outcomes else True if outcomes and None not in outcomes else None, "; ".join(details)


def _quality_helps(study: Header) -> Finding:
    from scipy.stats import spearmanr  # slow to import

    points = [
        (row["mse"], row["mean_ap"]) for row in quality_table(study) if row["surface"] == "stack" and row["mean_ap"]
    ]
    if len(points) < 3 or len({precision for _, precision in points}) < 2:
        return None, ""
    correlation, chance = spearmanr(points)
    return (
        bool(correlation < 0) if chance < 0.05 else None,
        f"rank correlation of error and precision {correlation:.2f}, over {len(points)} snapshots",
    )


def differences(design: Header) -> list[str]:
    """List how the study differs from the paper's set-up."""
    design = {"figures": [4, 5, 6, 7], "quality_steps": design["max_steps"]} | design  # a stored study may lack them
    agents = f"trained for {design['agent_steps']:,} steps" if design["agent_steps"] else "the shipped ones"
    predictor = {
        "shipped": "The predictors are the shipped ones, not the paper's network.",
        "flow": f"The predictors are flow ones, trained for {design['predictor_updates']:,} updates.",
        "compact": f"The predictors are compact ones, trained for {design['predictor_updates']:,} updates.",
        "paper": f"The paper's predictor had {design['predictor_updates']:,} updates.",
    }[design["predictor"]]
    found = [
        f"Agents: {design['agents']} for each game, {agents}, with a dueling head, n-step returns and sticky "
        "actions. The paper trains three plain DQNs.",
        f"{predictor} The study records {design['recorded_steps']:,} frames to train on; the paper has a million.",
        "The predictor sees only delivered frames. The authors' released code gives it clean ones.",
        "Attacks maximise a margin, and Carlini-Wagner is bounded by epsilon, which its original form is not.",
        "Each softmax has a temperature, the best of four on tuning episodes. The paper names none.",
        f"In Figure 6 the thresholds give {design['recovery_rate']:.0%} false alarms, and the "
        f"{design['recovery_surface']} surface is attacked. The paper names neither. A temperature at which more "
        "clean steps than that tie at the largest distance is raised there, or the defence would never act.",
        f"The autoencoder is a compact one with a bottleneck, trained for {design['autoencoder_updates']:,} updates.",
        f"The dropout agent goes on from the usual one for {design['dropout_steps']:,} steps. "
        "Each pass keeps its mask between steps.",
        f"Runs: {design['runs']}, each one episode of at most {design['max_steps']:,} steps.",
    ]
    if levels := design.get("snap_levels"):
        found.insert(
            2,
            f"Except in Figure 7, a predicted pixel within {levels} gray levels of the background becomes the "
            "background. The paper has no such step. The control that copies the last frame gets it too.",
        )
    if 7 in design["figures"]:
        found.append(
            f"Figure 7 plays at most {min(design['max_steps'], design['quality_steps']):,} steps of each episode, and "
            f"keeps one temperature for all snapshots. The paper's network has {design['paper_quality_updates']:,} "
            "updates there."
        )
    return found
