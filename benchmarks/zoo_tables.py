"""The tables of the shipped agents and guards, but for those of whole episodes under attack."""

from itertools import product

from formatting import percent, score, table, title
from sharing import RESULTS
from shipped import AUDITED, CLONED, GAMES, TITLES, audited, card, stored
from zoo_cells import UNAWARE_ATTACKS
from zoo_measures import DETECTORS

from visual_foresight import zoo
from visual_foresight.core.files import Header, load_json
from visual_foresight.report.audit_figures import TITLES as TITLES_OF_DEFENCES
from visual_foresight.report.leaderboard import leaderboard

ATTACK_TITLES = {"fgsm-1": "FGSM at 1/255", "sparse-8": "Sparse at 8/255"}


def _screened(game: str) -> dict[tuple[str, str], Header]:
    return {(row["attack"], row["defence"]): row for row in audited(game)["screening"]["rows"]}


def _losses(rows: dict[tuple[str, str], Header], attack: str, defence: str) -> str:
    """The undefended agent's, where it faced that attack, and the defence's."""
    faced = [rows[attack, each] for each in ("none", defence) if (attack, each) in rows]
    return " → ".join(f"{row['action_loss']['mean']:.2f}" for row in faced)


def worst_screened() -> str:
    boards = [{(row["threat"], row["defence"]): row for row in leaderboard(audited(game))} for game in AUDITED]
    threats = dict.fromkeys(threat for threat, _ in boards[0])
    rows = [
        [
            f"{threat}: {TITLES_OF_DEFENCES[defence].lower()}",
            *(f"{each[threat, defence]['action_loss']:.2f}" for each in boards),
        ]
        for threat, defence in product(threats, ("none", "gray_levels", "dead_band", "default"))
    ]
    return table(["Highest action loss", *AUDITED.values()], rows)


def screening() -> str:
    games = [_screened(game) for game in AUDITED]
    rows = [
        [attack, *(_losses(each, attack, defence) + " •" * bool(each[attack, defence]["incidents"]) for each in games)]
        for (attack, defence), row in games[0].items()
        if defence == "default" and not row["settings"]["burst"]
    ]
    return table(["Action loss", *AUDITED.values()], rows)


def checks() -> str:
    found = [(name, check) for game, name in AUDITED.items() for check in audited(game)["checks"]]
    failed = [
        f"- {game}, {TITLES_OF_DEFENCES[check['defence']].lower()}. {check['claim']}: {check['detail']}.\n"
        for game, check in found
        if not check["passed"]
    ]
    passed = f"{len(found) - len(failed)} of the {len(found)} checks on the attacker pass."
    return passed + (" These fail:\n\n" + "".join(failed) if failed else "\n")


def false_alarms() -> str:
    rows = []
    for game, cell in [*product(GAMES, ["many-clean_default"]), ("pong", "clean_paper")]:
        result = stored(f"{game}/{cell}")
        seen, steps = result["guard"], sum(result["steps"])
        rate = f"{seen['alarms']} ({percent(seen['alarm_rate'])})"
        rows.append([TITLES[game], title(seen["preset"]), f"{steps:,}", rate, str(seen["incidents"])])
    return table(["Game", "Preset", "Clean steps", "False alarms (0.1% asked)", "False incidents"], rows)


def detection() -> str:
    def precision(found: Header) -> str:
        return "undefined" if found["average_precision"] is None else f"{found['average_precision']:.3f}"

    results = {
        f"{ATTACK_TITLES[attack]}, {TITLES[game]}": stored(f"{game}/detection_{attack}")
        for attack, game in product(UNAWARE_ATTACKS, GAMES)
    }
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
    counts = ["Chance", "Recall, `paper` / `default`", "Positives / negatives [distinct episodes]"]
    return table(["AP", *map(title, DETECTORS), *counts], rows)


def coverage() -> str:
    def cell(found: Header) -> str:
        unbounded = f" [{1 - found['given']:.0%}]" if found["given"] < 0.995 else ""
        return f"{found['covered']:.0%}{unbounded}"

    measured = load_json(RESULTS / "coverage.json", "result")
    rows = [[name, *map(cell, row)] for name, row in measured["rows"].items()]
    return table(["Coverage [unbounded], by episodes", *map(str, measured["sizes"])], rows)


def prediction() -> str:
    errors = {TITLES[game]: card(game)["guard"]["held_out"] for game in GAMES}
    errors["Pong, a new recording without sticky actions"] = stored("pong/prediction")
    keys = ("mse", "wrong_actions_mse", "copy_last_frame_mse")
    rows = [[name, *(f"{each[key]:.2e}" for key in keys)] for name, each in errors.items()]
    return table(["Frames", "MSE", "With the wrong actions", "Copying the last frame"], rows)


def cloned_agents() -> str:
    def cell(found: Header) -> str:
        return "{:.2f} ({:.2f} to {:.2f})".format(found["mean_return"], *found["interval"])

    plays = {"plain": "The policy", "image_blanked": "With the image blanked", "random": "Random play"}
    plays["pgd"] = "Under PGD at 8/255"
    rows = [[words, *(cell(card(env)["agent"]["scores"][name]) for env in CLONED)] for name, words in plays.items()]
    return table(["Mean of 50 episodes", "`zoo:arm`, successes", "`zoo:doom`, kills"], rows)


def agents() -> str:
    rows = []
    for game in GAMES:
        agent = card(game)["agent"]
        scores = [f"{score(each)} [{each['distinct_games']}]" for each in agent["scores"].values()]
        rows.append([f"`{zoo.PREFIX}{game}`", f"{agent['steps']:,}", *scores])
    return table(["Agent", "Steps", "No sticky actions", "Sticky actions"], rows)
