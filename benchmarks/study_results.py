"""The tables of the standard study, from its stored games. Run as a script, it draws the figures into docs."""

from functools import cache
from itertools import product

from formatting import points, table
from sharing import RESULTS
from shipped import TITLES, is_stored, stored

from visual_foresight.envs.games import rom_name
from visual_foresight.files import Header, write_atomically
from visual_foresight.report import study_tables
from visual_foresight.report.pages import figure_bytes
from visual_foresight.report.study_figures import STYLES, figures
from visual_foresight.studies.design import SCALES
from visual_foresight.studies.reproduce import DEFENCES, SURFACES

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
SHARES = {"usual": "study", "dropout": "study_dropout"}  # of each game, by victim
QUALITY = "pong/quality"  # Figure 7
ATTACKS = {"fgsm": "FGSM", "bim": "BIM", "cw": "CW"}


def _share(game: str, victim: str) -> str:
    return f"{rom_name(game)}/{SHARES[victim]}"


def _games(victim: str) -> list[str]:
    """Those that are stored, in the paper's order."""
    return [game for game in SCALES["standard"].games if is_stored(_share(game, victim))]


@cache
def _study() -> Header:
    """The shares that are stored, as one study."""
    names = [_share(game, victim) for game, victim in product(SCALES["standard"].games, SHARES)]
    parts = [stored(name) for name in (*names, QUALITY) if is_stored(name)]
    figures = sorted({figure for part in parts for figure in part["design"]["figures"]})
    designs = [part["design"] | {"games": _games("usual"), "victims": [*SHARES], "figures": figures} for part in parts]
    # Only Figure 7, whose share comes last, reads the settings of quality.
    common = [{key: value for key, value in design.items() if "quality" not in key} for design in designs]
    if any(settings != common[0] for settings in common):
        raise SystemExit("The stored shares of the study have different settings.")
    joined = {key: [each for part in parts for each in part[key]] for key in ("results", "preparation")}
    return {"design": designs[-1], **joined}


def _label(name: str) -> str:
    return name.replace("_", ", ") + " passes" if name.startswith("dropout") else str(STYLES[name]["label"])


def study_claims() -> str:
    rows = [[row["claim"], row["here"], f"**{row['holds']}**"] for row in study_tables.claims_table(_study())]
    missing = [
        f"the {victim} agent in {', '.join(games)}"
        for victim in SHARES
        if (games := [game for game in SCALES["standard"].games if game not in _games(victim)])
    ]
    caveat = f"**Not run, and left out of the claims: {'; '.join(missing)}.**\n\n" if missing else ""
    return caveat + table(["The paper's claim", "Here", "Holds"], rows)


def study_differences() -> str:
    return "".join(f"- {difference}\n" for difference in study_tables.differences(_study()["design"]))


def _precision_table(victim: str, detectors: tuple[str, ...]) -> str:
    found = {
        (row["game"], row["attack"], row["detector"], row["surface"]): row
        for row in study_tables.detection_table(_study())
        if row["victim"] == victim
    }

    def both_surfaces(game: str, attack: str, name: str) -> str:
        precisions = (found[game, attack, name, surface]["average_precision"] for surface in SURFACES)
        return " / ".join("undefined" if each is None else f"{each:.2f}" for each in precisions)

    rows = []
    for game, attack in product(_games(victim), ATTACKS):
        ours = found[game, attack, "paper", "stack"]
        counts = "{chance_level:.2f}; {positives:,} / {negatives:,} [{distinct_games}]".format(**ours)
        by_eye = [f"{ours['paper_read_by_eye']:.2f}"] if victim == "usual" else []
        precisions = (both_surfaces(game, attack, name) for name in detectors)
        rows.append([f"{game}, {ATTACKS[attack]}", *by_eye, *precisions, counts])
    heading = ["AP", *["the paper, by eye"] * (victim == "usual"), *map(_label, detectors)]
    return table([*heading, "chance; positives / negatives [distinct games]"], rows)


def study_detection() -> str:
    return _precision_table("usual", USUAL)


def study_dropout() -> str:
    return _precision_table("dropout", DROPOUT)


def study_recovery() -> str:
    found = {(row["game"], row["defence"], row["ratio"]): row for row in study_tables.recovery_table(_study())}

    def score(row: Header) -> str:
        cut = f", {row['cut_games']} cut" if row["cut_games"] else ""
        interval = f"({points(row['low'])} to {points(row['high'])})"
        return f"{points(row['mean_return'])} {interval}{cut} [{row['distinct_games']}]"

    games = _study()["design"]["games"]
    shown = [("No attack", 0.0, name) for name in ("none", "paper")] + [("Attacked", 1.0, name) for name in DEFENCES]
    rows = [
        [f"{words}: {_label(name)}", *(score(found[game, name, ratio]) for game in games)]
        for words, ratio, name in shown
    ]
    return table(["Score [distinct games]", *games], rows)


def study_quality() -> str:
    found = {(row["predictor"], row["updates"], row["surface"]): row for row in study_tables.quality_table(_study())}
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


def study_trials() -> str:
    found = {title: stored(name) for game, title in TITLES.items() if is_stored(name := f"{game}/trials")}

    def label(weight: float | None) -> str:
        more = "{updates:,} more updates".format(**next(iter(found.values())))
        return "As shipped" if weight is None else f"{more}, policy weight {weight:g}"

    rows = [
        [label(trials[0]["policy_weight"]), *("{mean_ap:.3f}; {mse:.2e}".format(**each) for each in trials)]
        for trials in zip(*(result["trials"] for result in found.values()), strict=True)
    ]
    return table(["Mean AP; held-out MSE", *found], rows)


def study_training() -> str:
    def outcome(cell: Header) -> str:
        if "held_out" in cell:
            return f"held-out MSE {cell['held_out']['mse']:.2e}"
        return f"score {points(cell['recent_training_score'])} in its last training games"

    trained = (cell for cell in _study()["preparation"] if "minutes" in cell)
    rows = {cell["cell"]: [f"{cell['minutes']:.0f}", outcome(cell)] for cell in trained}
    return table(["Trained", "Minutes", "Outcome"], ([name.removesuffix(" 0"), *row] for name, row in rows.items()))


if __name__ == "__main__":
    for name, figure in figures(_study()).items():
        write_atomically(RESULTS.parent / "docs" / f"{name}.svg", figure_bytes(figure, "svg"))
