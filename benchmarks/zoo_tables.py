"""The tables of the shipped agents and guards."""

from itertools import product

from formatting import percent, retention, score, table, title
from shipped import GAMES, card, is_stored, stored
from zoo_cells import BURSTS, DETECTORS, PAPER_GUARDS, UNAWARE_ATTACKS, WHOLE_GAME_ATTACKS

from visual_foresight import zoo
from visual_foresight.files import Header

TITLES = {game: str(card(game)["game"]) for game in GAMES}
ATTACK_TITLES = {
    "fgsm-1": "FGSM at 1/255",
    "pgd-8": "Aware PGD at 8/255",
    "sparse-8": "Sparse at 8/255",
    "frozen": "Frozen sensor",
}
DEFENCES = {"none": "no guard", "baseline": "best cheap baseline", "default": "`default`"}
NOT_RUN = "not run"


def headline() -> str:
    def kept(game: str, cell: str, games: str = "") -> str:
        names = [f"{game}/{games}{name}" for name in (cell, "clean_none", "random")]
        return retention(*map(stored, names)) if is_stored(names[0]) else NOT_RUN

    rows = [["No attack, `default`", *(kept(game, "clean_default", "many-") for game in GAMES)]]
    for attack, defence in product(WHOLE_GAME_ATTACKS, DEFENCES):
        cells = [kept(game, f"{attack}_{defence}") for game in GAMES]
        rows.append([f"{ATTACK_TITLES[attack]}, {DEFENCES[defence]}", *cells])
    return table(["Retention", *TITLES.values()], rows)


def returns() -> str:
    def cell(name: str) -> str:
        if not is_stored(name):
            return NOT_RUN
        result = stored(name)
        chosen = result.get("baseline")
        return score(result) + (f", {title(chosen).lower()} {result['tuning'][chosen][1]}" if chosen else "")

    labels = {
        "many-clean_none": "35 games: no attack, no guard",
        "many-clean_default": "35 games: no attack, `default`",
        "random": "Random play",
        "clean_none": "No attack, no guard",
        "clean_default": "No attack, `default`",
    }
    for attack, defence in product(WHOLE_GAME_ATTACKS, DEFENCES):
        labels[f"{attack}_{defence}"] = f"{ATTACK_TITLES[attack]}, {DEFENCES[defence]}"
    rows = [[label, *(cell(f"{game}/{name}") for game in GAMES)] for name, label in labels.items()]
    clean, attacked, blind = (score(stored(f"pong/{name}")) for name in ("clean_paper", "fgsm-1_paper", "blind"))
    paper = f"In Pong, `paper` scores {clean} with no attack and {attacked} under FGSM."
    return table(["Score", *TITLES.values()], rows) + f"\n{paper} The blind control scores {blind}.\n"


def against_always_up() -> str:
    clean, floor = stored("freeway/clean_none"), stored("freeway/always_up")
    kept = [
        f"{retention(stored(name), clean, floor)} under {ATTACK_TITLES[attack]}"
        for attack in WHOLE_GAME_ATTACKS
        if is_stored(name := f"freeway/{attack}_default")
    ]
    return f"In Freeway, always pressing UP scores {score(floor)}. Over that, `default` retains {', '.join(kept)}.\n"


def _screened(game: str) -> dict[tuple[str, str], Header]:
    return {(row["attack"], row["defence"]): row for row in stored(f"{game}/screening-8")["screening"]["rows"]}


def _losses(rows: dict[tuple[str, str], Header], attack: str, defence: str) -> str:
    """The undefended agent's, where it faced that attack, and the defence's."""
    faced = [rows[attack, each] for each in ("none", defence) if (attack, each) in rows]
    return " → ".join(f"{row['action_loss']['mean']:.2f}" for row in faced)


def screening() -> str:
    games = [_screened(game) for game in GAMES]
    rows = [
        [attack, *(_losses(each, attack, defence) + " •" * bool(each[attack, defence]["incidents"]) for each in games)]
        for (attack, defence), row in games[0].items()
        if row["eps"] and defence == "default"
    ]
    for baseline in ("dead_band", "gray_levels"):
        rows.append(
            [f"aware pgd on {title(baseline).lower()}", *(_losses(each, "aware pgd", baseline) for each in games)]
        )
    return table(["Action loss", *TITLES.values()], rows)


def checks() -> str:
    found = [{each["claim"]: each for each in stored(f"{game}/screening-8")["checks"]} for game in GAMES]
    rows = [
        [claim, *("passed" if each[claim]["passed"] else f"**failed**: {each[claim]['detail']}" for each in found)]
        for claim in found[0]
    ]
    return table(["Check on the attacker", *TITLES.values()], rows)


def faults() -> str:
    def cell(rows: dict[tuple[str, str], Header], fault: str) -> str:
        opened = "{opened_promptly} of {onsets}".format(**rows[fault, "default"]["bursts"])
        return f"{_losses(rows, fault, 'default')}; {opened}"

    games = [_screened(game) for game in GAMES]
    rows = [
        [f"{fault} {row['settings'].get('size', '')}".strip(), *(cell(each, fault) for each in games)]
        for (fault, defence), row in games[0].items()
        if not row["eps"] and defence == "default"
    ]
    return table(["Fault and size", *TITLES.values()], rows)


def incidents() -> str:
    shown = {
        "opened within 10 steps": "{opened_promptly} of {onsets}",
        "closed within 20": "{closed_promptly} of {ends}",
    }
    rows = [
        [
            f"{ATTACK_TITLES[attack]}: {words}",
            *(counts.format(**stored(f"{game}/bursts_{attack}")["bursts"]) for game in GAMES),
        ]
        for attack, (words, counts) in product(BURSTS, shown.items())
    ]
    return table(["Incidents", *TITLES.values()], rows)


def false_alarms() -> str:
    rows = []
    for game, cell in [*product(GAMES, ["many-clean_default"]), ("pong", "clean_paper")]:
        result = stored(f"{game}/{cell}")
        seen, steps = result["guard"], sum(result["steps"])
        low, high = map(percent, seen["alarm_rate_interval"])
        rate = f"{percent(seen['alarm_rate'])} ({low} to {high})"
        rows.append([TITLES[game], title(seen["preset"]), f"{steps:,}", rate, str(seen["incidents"])])
    return table(["Game", "Preset", "Clean steps", "False alarms (0.1% asked)", "False incidents"], rows)


def _detection_table(results: dict[str, Header]) -> str:
    def precision(found: Header) -> str:
        return "undefined" if found["average_precision"] is None else f"{found['average_precision']:.3f}"

    rows = [
        [
            label,
            *(precision(result[detector]) for detector in DETECTORS),
            f"{result['default']['chance_level']:.2f}",
            " / ".join(percent(result[preset]["recall"]) for preset in DETECTORS[:2]),
            "{positives:,} / {negatives:,}".format(**result["default"]) + f" [{result['distinct_games']}]",
        ]
        for label, result in results.items()
    ]
    counts = ["Chance", "Recall, `paper` / `default`", "Positives / negatives [distinct games]"]
    return table(["AP", *map(title, DETECTORS), *counts], rows)


def detection() -> str:
    return _detection_table(
        {
            f"{ATTACK_TITLES[attack]}, {TITLES[game]}": stored(f"{game}/detection_{attack}")
            for attack, game in product(UNAWARE_ATTACKS, GAMES)
        }
    )


def papers_detection() -> str:
    return _detection_table({f"`{surface}`": stored(f"pong/detection_{surface}") for surface in ("stack", "sensor")})


def recovery() -> str:
    rows = []
    for guard in PAPER_GUARDS:
        results = [stored(f"pong/recovery_{surface}_{guard}") for surface in ("clean", "stack")]
        rows.append([title(guard), *(f"{score(result)} [{result['distinct_games']}]" for result in results)])
    sensor = f"\nOn `sensor`, the undefended agent scores {score(stored('pong/recovery_sensor_none'))}.\n"
    return table(["", "No attack", "Attacked, `stack`"], rows) + sensor


def prediction() -> str:
    errors = {TITLES[game]: card(game)["guard"]["held_out"] for game in GAMES}
    errors["Pong, a new recording without sticky actions"] = stored("pong/prediction")
    keys = ("mse", "wrong_actions_mse", "copy_last_frame_mse")
    rows = [[name, *(f"{each[key]:.2e}" for key in keys)] for name, each in errors.items()]
    return table(["Frames", "MSE", "With the wrong actions", "Copying the last frame"], rows)


def agents() -> str:
    rows = []
    for game in GAMES:
        agent = card(game)["agent"]
        scores = [f"{score(each)} [{each['distinct_games']}]" for each in agent["scores"].values()]
        rows.append([f"`{zoo.PREFIX}{game}`", f"{agent['steps']:,}", *scores])
    return table(["Agent", "Steps", "No sticky actions", "Sticky actions"], rows)
