"""The tables of the standard study, from its study.json. Run as a script, it keeps a study and draws its figures.

python benchmarks/study_results.py runs/study/study.json

The run may be a part of the standard study. Its results replace the stored ones, and the rest stay.
"""

import json
import sys
from functools import cache
from itertools import product

from formatting import RESULTS, points, table

from visual_foresight.core.files import Header, load_json, write_atomically
from visual_foresight.paper.reproduce import DEFENCES, SURFACES
from visual_foresight.report import study_tables
from visual_foresight.report.pages import figure_bytes
from visual_foresight.report.study_figures import STYLES, figures

USUAL = (
    "paper",
    "squeezing",
    "autoencoder_error",
    "autoencoder_divergence",
    "default",
    "background",
    "copy_last_frame",
)
DROPOUT = ("paper", "dropout_10", "dropout_20", "dropout_30")
SELECTING = ("title", "figures", "games", "victims", "baselines")  # the settings that only choose a part of a study
PLACE = ("figure", "game", "agent", "attack", "surface", "ratio", "victim", "defence", "predictor")
ATTACKS = {"fgsm": "FGSM", "bim": "BIM", "cw": "CW"}


@cache
def stored_study() -> Header:
    return load_json(RESULTS / "study.json", "study")


def _label(name: str) -> str:
    return name.replace("_", ", ") + " passes" if name.startswith("dropout") else str(STYLES[name]["label"])


def study_claims() -> str:
    rows = [[row["claim"], row["here"], f"**{row['holds']}**"] for row in study_tables.claims_table(stored_study())]
    return table(["The paper's claim", "Here", "Holds"], rows)


def study_differences() -> str:
    return "".join(f"- {difference}\n" for difference in study_tables.differences(stored_study()["design"]))


def _precision_table(victim: str, detectors: tuple[str, ...]) -> str:
    found = {
        (row["game"], row["attack"], row["detector"], row["surface"]): row
        for row in study_tables.detection_table(stored_study())
        if row["victim"] == victim
    }

    def both_surfaces(game: str, attack: str, name: str) -> str:
        precisions = (found[game, attack, name, surface]["average_precision"] for surface in SURFACES)
        return " / ".join("undefined" if each is None else f"{each:.2f}" for each in precisions)

    rows = []
    for game, attack in product(stored_study()["design"]["games"], ATTACKS):
        ours = found[game, attack, "paper", "stack"]
        counts = "{chance_level:.2f}; {positives:,} / {negatives:,} [{distinct_games}]".format(**ours)
        by_eye = [f"{ours['paper_read_by_eye']:.2f}"] if victim == "usual" else []
        precisions = (both_surfaces(game, attack, name) for name in detectors)
        rows.append([f"{game}, {ATTACKS[attack]}", *by_eye, *precisions, counts])
    heading = ["AP", *["the paper, by eye"] * (victim == "usual"), *map(_label, detectors)]
    return table([*heading, "chance; positives / negatives [distinct episodes]"], rows)


def study_detection() -> str:
    return _precision_table("usual", USUAL)


def study_dropout() -> str:
    return _precision_table("dropout", DROPOUT)


def study_changed() -> str:
    found = {
        row["game"]: row
        for row in study_tables.detection_table(stored_study())
        if (row["attack"], row["surface"], row["victim"], row["detector"]) == ("cw", "stack", "usual", "default")
    }
    games = stored_study()["design"]["games"]
    figures = {
        "AP": "{average_precision:.2f}",
        "Changed actions, where the attack fooled the bare policy": "{changed_on_positives:.1%}",
        "Changed actions, on steps with no attack": "{changed_on_negatives:.1%}",
    }
    rows = ([label, *(form.format(**found[game]) for game in games)] for label, form in figures.items())
    return table(["The default preset under CW, on `stack`", *games], rows)


def study_recovery() -> str:
    found = {(row["game"], row["defence"], row["ratio"]): row for row in study_tables.recovery_table(stored_study())}

    def score(row: Header) -> str:
        cut = f", {row['cut_games']} cut" if row["cut_games"] else ""
        interval = f"({points(row['low'])} to {points(row['high'])})"
        return f"{points(row['mean_return'])} {interval}{cut} [{row['distinct_games']}]"

    games = stored_study()["design"]["games"]
    shown = [("No attack", 0.0, name) for name in ("none", "paper")] + [("Attacked", 1.0, name) for name in DEFENCES]
    rows = [
        [f"{words}: {_label(name)}", *(score(found[game, name, ratio]) for game in games)]
        for words, ratio, name in shown
    ]
    return table(["Score [distinct episodes]", *games], rows)


def study_quality() -> str:
    found = {
        (row["predictor"], row["updates"], row["surface"]): row for row in study_tables.quality_table(stored_study())
    }
    rows = [
        [
            kind,
            f"{updates:,}",
            f"{row['mse']:.2e}",
            *(f"{found[kind, updates, each]['mean_ap']:.3f}" for each in SURFACES),
        ]
        for (kind, updates, surface), row in found.items()
        if surface == "stack"
    ]
    return table(["Network", "Updates", "Held-out MSE", *(f"Mean AP, `{each}`" for each in SURFACES)], rows)


def study_training() -> str:
    def outcome(cell: Header) -> str:
        if "held_out" in cell:
            return f"held-out MSE {cell['held_out']['mse']:.2e}"
        return f"score {points(cell['recent_training_score'])} in its last training episodes"

    trained = (cell for cell in stored_study()["preparation"] if {"held_out", "recent_training_score"} & set(cell))
    return table(["Trained", "Outcome"], ([cell["cell"].removesuffix(" 0"), outcome(cell)] for cell in trained))


def _updated(old: Header, new: Header) -> Header:
    """Detectors that did not run again keep their figures, which holds only if both runs played the same episodes."""
    if not old.get("detectors", {}).keys() - new.get("detectors", {}).keys():
        return new
    if len({each["detectors"]["paper"]["negatives"] for each in (old, new)}) > 1:
        raise SystemExit(f"{new['game']} played other episodes than the stored baselines did. Run those too.")
    return new | {"detectors": old["detectors"] | new["detectors"]}


def require_part(stored: Header, part: Header, but_for: tuple[str, ...] = ()) -> None:
    free = (*SELECTING, *but_for)
    if other := [key for key, value in stored["design"].items() if key not in free and part["design"][key] != value]:
        raise SystemExit(f"That is no part of the stored study. It differs in {', '.join(other)}.")
    if part["failures"]:
        raise SystemExit("Some of that study's tasks failed. Run it again.")


def merged(stored: Header, part: Header) -> Header:
    require_part(stored, part)
    results: dict[tuple[object, ...], Header] = {}
    for result in (*stored["results"], *part["results"]):
        place = tuple(map(result.get, PLACE))
        results[place] = _updated(results.get(place, {}), result)
    prepared = {each["cell"]: each for each in (*stored["preparation"], *part["preparation"])}
    return stored | {"results": [*results.values()], "preparation": [*prepared.values()]}


if __name__ == "__main__":
    study = merged(stored_study(), load_json(sys.argv[1], "study"))
    write_atomically(RESULTS / "study.json", json.dumps(study, separators=(",", ":")) + "\n")
    for name, figure in figures(study).items():
        write_atomically(RESULTS.parent / "docs" / f"{name}.svg", figure_bytes(figure, "svg"))
