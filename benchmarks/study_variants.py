"""Figure 4 of the standard study, with another `seed` or `snap_levels`. Run as a script, it keeps such a run's means.

python benchmarks/study_variants.py runs/variant/study.json
"""

import sys
from statistics import fmean

from formatting import RESULTS, table
from study_results import require_part, stored_study

from visual_foresight.core.files import Header, load_json, save_json
from visual_foresight.paper.reproduce import SURFACES
from visual_foresight.report.study_tables import detection_table

RESULT = RESULTS / "study_variants.json"
VARIED = ("snap_levels", "seed")
DETECTORS = {"paper": "foresight", "copy_last_frame": "copy the last frame"}


def _means(study: Header) -> Header:
    rows = [row for row in detection_table(study) if row["victim"] == "usual"]

    def mean(name: str, surface: str) -> float:
        return fmean(row["average_precision"] for row in rows if (row["detector"], row["surface"]) == (name, surface))

    means = {name: [mean(name, surface) for surface in SURFACES] for name in DETECTORS}
    return {key: study["design"][key] for key in VARIED} | means


def study_variants() -> str:
    rows = (
        [
            f"`snap_levels = {each['snap_levels']}`, `seed = {each['seed']}`",
            *(" / ".join(f"{mean:.3f}" for mean in each[name]) for name in DETECTORS),
        ]
        for each in (_means(stored_study()), *load_json(RESULT, "result")["variants"])
    )
    return table(["Mean AP on `stack` / on `sensor`", *DETECTORS.values()], rows)


def keep(variant: Header) -> None:
    require_part(stored_study(), variant, but_for=VARIED)
    if variant["design"]["games"] != stored_study()["design"]["games"]:
        raise SystemExit("A mean needs all the games of the stored study.")
    earlier = load_json(RESULT, "result")["variants"] if RESULT.exists() else []
    kept = {tuple(each[key] for key in VARIED): each for each in (*earlier, _means(variant))}
    save_json(RESULT, "result", {"variants": [kept[key] for key in sorted(kept, reverse=True)]})


if __name__ == "__main__":
    keep(load_json(sys.argv[1], "study"))
