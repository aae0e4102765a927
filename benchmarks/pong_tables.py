"""Fill the tables of the README and the docs from the stored results. With --check, only compare."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from pong_cells import BASELINES, DEFENCES, DETECTORS, PAPER_GUARDS, SCREENED, stored

from visual_foresight import zoo
from visual_foresight.files import Header
from visual_foresight.studies.info import describe

ROOT = Path(__file__).parent.parent
ATTACK_TITLES = {"none": "No attack", "fgsm-1": "FGSM at 1/255"}


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))


def title(name: str) -> str:
    return (
        f"`{name}`" if name in ("default", "paper") else name.replace("none", "no guard").replace("-", " ").capitalize()
    )


def score(result: Header) -> str:
    low, high = result["interval"]
    cut = f", {sum(result['cut'])} cut" if any(result["cut"]) else ""
    return f"{result['mean_return']:.1f} ({low:.1f} to {high:.1f}){cut}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def headline() -> str:
    def cell(attack: str, defence: str) -> str:
        return "" if attack == "none" and defence in BASELINES else score(stored(f"headline_{attack}_{defence}"))

    rows = [[title(defence), *(cell(attack, defence) for attack in ATTACK_TITLES)] for defence in DEFENCES]
    return table(["", *ATTACK_TITLES.values()], rows)


def retention() -> str:
    floor, clean = stored("random")["mean_return"], stored("headline_none_none")["mean_return"]

    def kept(name: str) -> str:
        result = stored(name)
        mean, low, high = ((value - floor) / (clean - floor) for value in (result["mean_return"], *result["interval"]))
        return f"{mean:.0%} ({low:.0%} to {high:.0%})"

    rows = [[title(each), *(kept(f"headline_{attack}_{each}") for attack in ATTACK_TITLES)] for each in DEFENCES[:3]]
    controls = f"\nRandom play scores {score(stored('random'))}, and the blind control {score(stored('blind'))}.\n"
    return table(["Retention", *ATTACK_TITLES.values()], rows) + controls


def screening() -> str:
    rows = []
    for attack, defence in SCREENED:
        result = stored(f"screening_{attack}_{defence}")
        alarms = percent(result["guard"]["alarm_rate"]) if defence == "default" else ""
        rows.append(["no" if attack == "none" else "yes", title(defence), score(result), alarms])
    return table(["Attacked", "Defence", "Score after 500 steps", "Steps with an alarm"], rows)


def false_alarms() -> str:
    rows = []
    for preset in ("default", "paper"):
        result = stored(f"headline_none_{preset}")
        seen, steps = result["guard"], sum(result["steps"])
        low, high = map(percent, seen["alarm_rate_interval"])
        rate = f"{percent(seen['alarm_rate'])} ({low} to {high})"
        rows.append([title(preset), f"{steps:,}", rate, str(seen["incidents"])])
    return table(["Preset", "Clean steps", "False alarms (0.1% asked)", "False incidents"], rows)


def detection() -> str:
    rows = []
    for surface, detector in (*(("stack", detector) for detector in DETECTORS), ("sensor", "paper")):
        result = stored(f"detection_{surface}_{detector}")
        found = result["detection"]
        counts = f"{found['positives']:,} / {found['negatives']:,} [{result['distinct_games']}]"
        recall = percent(found["recall"]) if result["guard"]["threshold"] else ""
        figures = [f"{found['average_precision']:.3f}", f"{found['chance_level']:.2f}", recall, counts]
        rows.append([title(detector), f"`{surface}`", *figures])
    return table(["Detector", "Surface", "AP", "Chance", "Recall", "Positives / negatives [distinct games]"], rows)


def recovery() -> str:
    rows = []
    for guard in PAPER_GUARDS:
        results = [stored(f"recovery_{surface}_{guard}") for surface in ("clean", "stack")]
        rows.append([title(guard), *(f"{score(result)} [{result['distinct_games']}]" for result in results)])
    sensor = f"\nOn `sensor`, the undefended agent scores {score(stored('recovery_sensor_none'))}.\n"
    return table(["", "No attack", "Attacked, `stack`"], rows) + sensor


def prediction() -> str:
    errors = {
        "Trained without sticky actions; held out of its recording": stored("training"),
        "Shipped; held out of its recording (sticky, 15% random actions)": describe("zoo:pong")["guard"]["held_out"],
        "Shipped; a new recording, sticky": stored("prediction_sticky-0.25"),
        "Shipped; a new recording, not sticky": stored("prediction_sticky-0.0"),
    }
    keys = ("mse", "wrong_actions_mse", "copy_last_frame_mse")
    rows = [[name, *(f"{each[key]:.2e}" for key in keys)] for name, each in errors.items()]
    return table(["Predictor and frames", "MSE", "With the wrong actions", "Copying the last frame"], rows)


def agents() -> str:
    rows = []
    for name in zoo.shipped("agent"):
        card = describe(name)
        scores = [f"{score(each)} [{each['distinct_games']}]" for each in card["agent"]["scores"].values()]
        rows.append([f"`{name}`", f"{card['agent']['steps']:,}", *scores, "yes" if "guard" in card else "no"])
    return table(["Agent", "Steps", "No sticky actions", "Sticky actions", "Guard shipped"], rows)


TABLES = {
    each.__name__: each
    for each in (headline, retention, screening, false_alarms, detection, recovery, prediction, agents)
}


def main(check: bool) -> None:
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        text = page.read_text()
        filled = re.sub(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", _fill, text, flags=re.DOTALL)
        if filled != text:
            if check:
                raise SystemExit(f"{page.name} is out of date. Run python benchmarks/pong_tables.py.")
            page.write_text(filled)


def _fill(match: re.Match[str]) -> str:
    return f"{match[1]}\n{TABLES[match[2]]()}\n{match[3]}"


if __name__ == "__main__":
    main("--check" in sys.argv)
