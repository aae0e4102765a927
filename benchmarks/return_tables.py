"""The tables of whole episodes played by the shipped agents."""

from formatting import percent, retention, score, table, title
from sharing import RESULTS
from shipped import GAMES, TITLES, is_stored, stored
from zoo_cells import (
    CONVERGENCE_GAME,
    FEW_PIXELS_GAMES,
    FEW_PIXELS_LEVEL,
    LEVELS,
    NOISY_GAMES,
    NOISY_LEVEL,
    SWEEP_LEVELS,
)
from zoo_measures import DETECTORS

from visual_foresight.core import statistics
from visual_foresight.core.files import Header

ATTACKS = {
    "fgsm": "FGSM",
    "pgd": "aware PGD",
    "longer": "aware PGD, 100 iterations",
    "worst": "the screening's worst",
    "margin": "aware margin",
    "universal": "unaware universal",
    "stealth": "`stealth`",
    "few_pixels": "`few_pixels`",
}
DEFENCES = {"none": "no guard", "baseline": "best cheap baseline", "default": "`default`"}
NOT_RUN = "not run"
CONVERGED = 0.05  # of retention


def _found(name: str) -> Header | None:
    return stored(name) if is_stored(name) else None


def _worst(game: str, level: int, defence: str) -> Header | None:
    """The lowest mean of the attacks that played whole episodes. A smaller epsilon lies within this one."""

    def played(each: int) -> list[Header]:
        return list(filter(None, (_found(f"{game}/{attack}-{each}_{defence}") for attack in ATTACKS)))

    within = [result for each in SWEEP_LEVELS if each <= level for result in played(each)]
    return min(within, key=lambda result: result["mean_return"]) if played(level) else None


def _kept(game: str, result: Header | None, prefix: str = "") -> str:
    if not result:
        return NOT_RUN
    return retention(result, stored(f"{game}/{prefix}clean_none"), stored(f"{game}/{prefix}random"))


def _share(game: str, result: Header) -> float:
    clean, floor = (stored(f"{game}/{name}")["mean_return"] for name in ("clean_none", "random"))
    share = statistics.retention(result["mean_return"], clean, floor)
    assert share is not None
    return share


def _score(result: Header | None) -> str:
    if not result:
        return NOT_RUN
    if chosen := result.get("baseline"):
        return f"{score(result)}, {title(chosen).lower()} {result['tuning'][chosen][1]}"
    return score(result) + (f", {result['screened']}" if "screened" in result else "")


def headline() -> str:
    def stealthy(game: str) -> str:
        result = _found(f"{game}/stealth-8_default")
        incidents = result and result["guard"]["incidents"]
        return _kept(game, result) + (f", incidents: {incidents}" if incidents else "")

    rows = [["No attack, `default`", *(_kept(game, _found(f"{game}/many-clean_default"), "many-") for game in GAMES)]]
    for level in LEVELS:
        for defence, words in DEFENCES.items():
            rows.append([f"{level}/255, {words}", *(_kept(game, _worst(game, level, defence)) for game in GAMES)])
    rows.append(["8/255, `default`, attacker avoiding incidents", *map(stealthy, GAMES)])
    return table(["Retention", *TITLES.values()], rows)


def over_titles() -> str:
    def mean(level: int, defence: str) -> str:
        worst = {game: result for game in GAMES if (result := _worst(game, level, defence))}
        return f"{sum(min(1, _share(*each)) for each in worst.items()) / len(worst):.0%}"

    means = [f"{mean(level, 'default')} at {level}/255 (cheap baseline: {mean(level, 'baseline')})" for level in LEVELS]
    clean, floor = stored("freeway/clean_none"), stored("freeway/always_up")
    over_up = [
        f"{retention(result, clean, floor)} at {level}/255"
        for level in LEVELS
        if (result := _worst("freeway", level, "default"))
    ]
    return (
        f"Averaged over the titles, each capped at 100%, `default` retains {' and '.join(means)}.\n"
        f"In Freeway, always pressing UP scores {score(floor)}. Over that, `default` retains {' and '.join(over_up)}.\n"
    )


def returns() -> str:
    labels = {
        "many-clean_none": "No attack, no guard, more episodes",
        "many-clean_default": "No attack, `default`, more episodes",
        "random": "Random play",
        "clean_none": "No attack, no guard",
        "clean_default": "No attack, `default`",
    }
    for level in LEVELS:
        for defence, words in DEFENCES.items():
            labels |= {f"{key}-{level}_{defence}": f"{level}/255, {words}, {name}" for key, name in ATTACKS.items()}
    rows = [
        [label, *(_score(_found(f"{game}/{name}")) for game in GAMES)]
        for name, label in labels.items()
        if any(is_stored(f"{game}/{name}") for game in GAMES)
    ]
    counts = (len(stored(f"{game}/many-clean_default")["returns"]) for game in GAMES)
    rows.insert(2, ["Episodes in those two rows", *map(str, counts)])
    clean, attacked, blind = (score(stored(f"pong/{name}")) for name in ("clean_paper", "fgsm-1_paper", "blind"))
    paper = f"In Pong, `paper` scores {clean} with no attack and {attacked} under FGSM."
    return table(["Score", *TITLES.values()], rows) + f"\n{paper} The blind control scores {blind}.\n"


def convergence() -> str:
    usual, longer = (stored(f"{CONVERGENCE_GAME}/{name}-8_default") for name in ("pgd", "longer"))
    settled = _share(CONVERGENCE_GAME, usual) - _share(CONVERGENCE_GAME, longer) <= CONVERGED
    rows = [
        [str(result["attack"]["steps"]), _kept(CONVERGENCE_GAME, result), f"{result['action_loss']['mean']:.3f}"]
        for result in (usual, longer)
    ]
    verdict = "In the mean, more iterations take no more than 5 points." if settled else "**Not converged.**"
    return table([f"Iterations, {TITLES[CONVERGENCE_GAME]}", "Retention", "Action loss"], rows) + f"\n{verdict}\n"


def sweep() -> str:
    rows = [
        [words, *(_kept("pong", _worst("pong", level, defence)) for level in SWEEP_LEVELS)]
        for defence, words in DEFENCES.items()
    ]
    return table(["Retention in Pong", *(f"{level}/255" for level in SWEEP_LEVELS)], rows)


def few_pixels() -> str:
    cells = {
        f"`few_pixels`, {DEFENCES[defence]}": f"few_pixels-{FEW_PIXELS_LEVEL}_{defence}"
        for defence in ("none", "default")
    } | {"The screening's worst, on all pixels, `default`": f"worst-{FEW_PIXELS_LEVEL}_default"}

    def outcome(game: str, cell: str) -> str:
        if not (result := _found(f"{game}/{cell}")):
            return NOT_RUN
        incidents = f"; incidents: {result['guard']['incidents']}" if result["guard"] else ""
        return f"{score(result)}; {_kept(game, result)}{incidents}"

    rows = [[words, *(outcome(game, cell) for game in FEW_PIXELS_GAMES)] for words, cell in cells.items()]
    return table([f"Score; retention, at {FEW_PIXELS_LEVEL}/255", *(TITLES[game] for game in FEW_PIXELS_GAMES)], rows)


def noisy() -> str:
    def both(game: str, cell: str) -> str:
        result = _found(f"{game}/noisy-{cell}")
        return f"{_score(result)}; {_kept(game, result, 'noisy-')}" if result else NOT_RUN

    def false_alarms(game: str) -> str:
        result = _found(f"{game}/noisy-clean_default")
        return percent(result["guard"]["alarm_rate"]) if result else NOT_RUN

    def precisions(game: str) -> str:
        result = _found(f"{game}/noisy-detection")
        return " / ".join(f"{result[name]['average_precision']:.3f}" for name in DETECTORS) if result else NOT_RUN

    for game in NOISY_GAMES:
        if len({stored(f"{game}/{path.stem}")["fitted_guard"] for path in (RESULTS / game).glob("noisy-*.json")}) > 1:
            raise SystemExit(
                f"results/{game}/noisy-* were measured with several guards. Delete them and measure again."
            )
    rows = [
        ["No attack, no guard", *(_score(_found(f"{game}/noisy-clean_none")) for game in NOISY_GAMES)],
        ["No attack, `default`", *(both(game, "clean_default") for game in NOISY_GAMES)],
        *(
            [f"{NOISY_LEVEL}/255, {words}", *(both(game, f"pgd-{NOISY_LEVEL}_{defence}") for game in NOISY_GAMES)]
            for defence, words in DEFENCES.items()
        ),
        ["False alarms (0.1% asked)", *map(false_alarms, NOISY_GAMES)],
        [f"AP under FGSM: {' / '.join(map(title, DETECTORS))}", *map(precisions, NOISY_GAMES)],
    ]
    return table(["Score; retention", *(TITLES[game] for game in NOISY_GAMES)], rows)
