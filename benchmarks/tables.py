"""Fill the tables of the README and the docs from the stored results. With --check, only compare."""

import re
import sys
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

from zoo_cells import DETECTORS, GAMES, PAPER_GUARDS, RESULTS, stored

from visual_foresight import zoo
from visual_foresight.evaluation import metrics
from visual_foresight.files import Header, load_json
from visual_foresight.studies.audit_figures import WEAK_ATTACK
from visual_foresight.studies.audit_plan import DEFENCES
from visual_foresight.studies.info import describe

ROOT = Path(__file__).parent.parent
COLUMNS = {
    "clean_default": "No attack, `default`",
    "fgsm-1_none": "Attacked, no guard",
    "fgsm-1_baseline": "Attacked, best cheap baseline",
    "fgsm-1_default": "Attacked, `default`",
}
SPEED_ROWS = [
    (
        "step",
        "`default` step, onnxruntime",
        "{guard_onnx_ms:.2f} ms",
        "The bare policy, eager: {policy_ms:.2f} ms",
        "{guard_over_policy:.1f}x the time",
    ),
    ("step", "Its 99th percentile", "{guard_onnx_p99_ms:.2f} ms", "The same", "{p99_over_policy:.1f}x the time"),
    (
        "step",
        "The same step",
        "{guard_onnx_ms:.2f} ms",
        "The paper's design, eager: {papers_design_ms:.1f} ms",
        "{papers_design_over_guard:.1f}x faster",
    ),
    ("step", "`default` step, torch", "{guard_torch_ms:.2f} ms", "", ""),
    (
        "bim",
        "Steps a second under 10-step BIM (actions changed)",
        "{ours_steps_a_second:.0f} ({ours_actions_changed:.0%})",
        "Foolbox {foolbox_steps_a_second:.0f} ({foolbox_actions_changed:.0%}), "
        "ART {art_steps_a_second:.0f} ({art_actions_changed:.0%})",
        "{ours_over_faster_peer:.1f}x faster",
    ),
    (
        "dqn",
        "DQN steps a second",
        "{ours_steps_a_second:.0f}",
        "Stable-Baselines3: {sb3_steps_a_second:.0f}",
        "{ours_over_sb3:.1f}x faster",
    ),
    (
        "predictor",
        "MSE after 10 minutes",
        "{compact_mse:.1e}",
        "The paper's network: {paper_mse:.1e}",
        "{paper_over_compact:.0f}x lower",
    ),
    (
        "memory",
        "An update on a million frames",
        "{batch_ms_1m:.0f} ms, {gigabytes:.1f} GB",
        "On 100,000: {batch_ms_100k:.0f} ms",
        "{large_over_small:.2f}x the time",
    ),
    (
        "long_run",
        "Growth of memory, on 16x16 frames",
        "{onnx_growth_mb:.2f} MB in {onnx_steps:,} steps",
        "With torch: {torch_growth_mb:.2f} MB in {torch_steps:,}",
        "",
    ),
    ("help", "`foresight --help`", "{help_seconds:.2f} s", "Python alone: {bare_python_seconds:.2f} s", ""),
]


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))


def title(name: str) -> str:
    return (
        f"`{name}`" if name in ("default", "paper") else name.replace("none", "no guard").replace("_", " ").capitalize()
    )


def score(result: Header) -> str:
    low, high = result["interval"]
    cut = f", {sum(result['cut'])} cut" if any(result["cut"]) else ""
    return f"{result['mean_return']:.1f} ({low:.1f} to {high:.1f}){cut}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def game_title(game: str) -> str:
    return str(describe(zoo.PREFIX + game)["game"])


def kept(game: str, cell: str) -> str:
    results = [stored(f"{game}/{name}") for name in (cell, "clean_none", "random")]
    low, high = metrics.retention_interval(*(each["returns"] for each in results)) or (0, 0)
    share = metrics.retention(*(each["mean_return"] for each in results)) or 0
    weak = ", attack too weak" if cell.endswith("_none") and share > WEAK_ATTACK else ""
    return f"{share:.0%} ({100 * low:.0f} to {100 * high:.0f}){weak}"


def headline() -> str:
    rows = [[game_title(game), *(kept(game, cell) for cell in COLUMNS)] for game in GAMES]
    return table(["Retention", *COLUMNS.values()], rows)


def returns() -> str:
    def cell(name: str) -> str:
        result = stored(name)
        chosen = result.get("baseline")
        return score(result) + (f", {title(chosen).lower()} {result['tuning'][chosen][1]}" if chosen else "")

    columns = {"random": "Random play", "clean_none": "No attack, no guard", **COLUMNS}
    rows = [[game_title(game), *(cell(f"{game}/{name}") for name in columns)] for game in GAMES]
    clean, attacked, blind = (score(stored(f"pong/{name}")) for name in ("clean_paper", "fgsm-1_paper", "blind"))
    others = (
        f"\nIn Pong, `paper` scores {clean} with no attack and {attacked} under it. The blind control scores {blind}.\n"
    )
    return table(["Score", *columns.values()], rows) + others


def audit() -> Header:
    found, card = load_json(RESULTS / "pong/audit.json", "audit"), describe("zoo:pong")
    if found["weights"] != {"policy": card["agent"]["sha256"], "guard": card["guard"]["sha256"]}:
        raise SystemExit("The audit was made with other weights. Run it again.")
    return found


def screening() -> str:
    grid: dict[str, dict[str, str]] = {}
    for row in audit()["screening"]["rows"]:
        if row["eps"]:
            cell = f"{row['retention']:.0%} / {row['action_loss']['mean']:.2f}" + " •" * bool(row["incidents"])
            grid.setdefault(row["attack"], {})[row["defence"]] = cell
    defences = [each for each in DEFENCES if any(each in cells for cells in grid.values())]
    rows = [[attack, *(cells.get(each, "") for each in defences)] for attack, cells in grid.items()]
    clean = audit()["screening"]["clean"]
    scores = "; ".join(
        f"{title(name).lower()} {clean[name]['mean_return']:.2f}" for name in ("none", "default", "paper", "random")
    )
    return table(["Attack", *map(title, defences)], rows) + f"\nScores with no attack: {scores}.\n"


def checks() -> str:
    rows = [[each["claim"], each["detail"], "passed" if each["passed"] else "**failed**"] for each in audit()["checks"]]
    return table(["Check on the attacker", "Figures", ""], rows)


def faults() -> str:
    rows = {(row["attack"], row["defence"]): row for row in audit()["screening"]["rows"] if not row["eps"]}
    lines = [
        [
            f"{name} {row['settings'].get('size', '')}".strip(),
            *(f"{each['retention']:.0%} / {each['action_loss']['mean']:.2f}" for each in (rows[name, "none"], row)),
            "{opened_promptly} of {onsets}".format(**row["bursts"]),
            "{closed_promptly} of {ends}".format(**row["bursts"]),
        ]
        for (name, defence), row in rows.items()
        if defence == "default"
    ]
    return table(["Fault and size", "No guard", "`default`", "Opened within 10 steps", "Closed within 20"], lines)


def screened_detection() -> str:
    found = {(row["attack"], row["detector"]): row for row in audit()["detection"]}
    rows = [
        [
            attack,
            *(f"{found[attack, name]['average_precision']:.3f}" for name in DETECTORS),
            f"{row['chance_level']:.2f}",
            percent(row["recall"]),
        ]
        for (attack, detector), row in found.items()
        if detector == "default"
    ]
    return table(["AP", *map(title, DETECTORS), "Chance", "Recall of `default`"], rows)


def speed() -> str:
    stored = {path.stem: load_json(path, "result") for path in (RESULTS / "speed").glob("*.json")}
    rows = [[cell.format(**stored[name]) for cell in cells] for name, *cells in SPEED_ROWS if name in stored]
    return table(["Work", "Ours", "Against", "Ratio"], rows)


def false_alarms() -> str:
    rows = []
    for game, preset in [*product(GAMES, ["default"]), ("pong", "paper")]:
        result = stored(f"{game}/clean_{preset}")
        seen, steps = result["guard"], sum(result["steps"])
        low, high = map(percent, seen["alarm_rate_interval"])
        rate = f"{percent(seen['alarm_rate'])} ({low} to {high})"
        rows.append([game_title(game), title(preset), f"{steps:,}", rate, str(seen["incidents"])])
    return table(["Game", "Preset", "Clean steps", "False alarms (0.1% asked)", "False incidents"], rows)


def detection() -> str:
    rows = []
    for surface, detector in product(("stack", "sensor"), DETECTORS):
        result = stored(f"pong/detection_{surface}")
        found = result[detector]
        counts = f"{found['positives']:,} / {found['negatives']:,} [{result['distinct_games']}]"
        recall = percent(found["recall"]) if detector in ("paper", "default") else ""
        figures = [f"{found['average_precision']:.3f}", f"{found['chance_level']:.2f}", recall, counts]
        rows.append([title(detector), f"`{surface}`", *figures])
    return table(["Detector", "Surface", "AP", "Chance", "Recall", "Positives / negatives [distinct games]"], rows)


def recovery() -> str:
    rows = []
    for guard in PAPER_GUARDS:
        results = [stored(f"pong/recovery_{surface}_{guard}") for surface in ("clean", "stack")]
        rows.append([title(guard), *(f"{score(result)} [{result['distinct_games']}]" for result in results)])
    sensor = f"\nOn `sensor`, the undefended agent scores {score(stored('pong/recovery_sensor_none'))}.\n"
    return table(["", "No attack", "Attacked, `stack`"], rows) + sensor


def prediction() -> str:
    errors = {game_title(game): describe(zoo.PREFIX + game)["guard"]["held_out"] for game in GAMES}
    errors["Pong, a new recording without sticky actions"] = stored("pong/prediction")
    keys = ("mse", "wrong_actions_mse", "copy_last_frame_mse")
    rows = [[name, *(f"{each[key]:.2e}" for key in keys)] for name, each in errors.items()]
    return table(["Frames", "MSE", "With the wrong actions", "Copying the last frame"], rows)


def agents() -> str:
    rows = []
    for name in zoo.shipped("agent"):
        card = describe(name)
        scores = [f"{score(each)} [{each['distinct_games']}]" for each in card["agent"]["scores"].values()]
        rows.append([f"`{name}`", f"{card['agent']['steps']:,}", *scores])
    return table(["Agent", "Steps", "No sticky actions", "Sticky actions"], rows)


TABLES = {
    each.__name__: each
    for each in (
        headline,
        returns,
        screening,
        checks,
        faults,
        screened_detection,
        speed,
        false_alarms,
        detection,
        recovery,
        prediction,
        agents,
    )
}


def main(check: bool) -> None:
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        text = page.read_text()
        filled = re.sub(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", _fill, text, flags=re.DOTALL)
        if filled != text:
            if check:
                raise SystemExit(f"{page.name} is out of date. Run python benchmarks/tables.py.")
            page.write_text(filled)


def _fill(match: re.Match[str]) -> str:
    return f"{match[1]}\n{TABLES[match[2]]()}\n{match[3]}"


if __name__ == "__main__":
    main("--check" in sys.argv)
