"""How often the 95% intervals hold the truth, with the larger sets of clean games as the populations.

    python benchmarks/coverage.py

It stores its figures, which `tables.py` puts in the docs.
"""

from collections.abc import Callable

import numpy as np
from sharing import RESULTS
from shipped import GAMES, TITLES, stored

from visual_foresight.core import statistics
from visual_foresight.core.files import Header, save_json
from visual_foresight.core.frames import Array

SIZES = (2, 3, 4, 5, 6, 10, 20, 35)
DRAWS = 4000
PLAYS = {"clean_default": "guarded", "clean_none": "clean", "random": "random"}


def covered(method: Callable[..., list[float] | None], truth: float | None, *populations: Array) -> list[Header]:
    """For each size, the share of draws that gave an interval, and the share of those intervals that held `truth`."""
    assert truth is not None
    rng, found = np.random.default_rng(0), []
    for size in SIZES:
        draws = rng.integers(len(populations[0]), size=(DRAWS, size))
        given = filter(None, (method(*(each[draw] for each in populations)) for draw in draws))
        held = [low <= truth <= high for low, high in given]
        found.append({"given": len(held) / DRAWS, "covered": float(np.mean(held))})
    return found


def of_game(game: str) -> dict[str, list[Header]]:
    plays = {words: stored(f"{game}/many-{name}") for name, words in PLAYS.items()}
    scores = {words: np.array(result["returns"], float) for words, result in plays.items()}
    found = {f"{words} score": covered(statistics.interval, each.mean(), each) for words, each in scores.items()}
    truth = statistics.retention(*(each.mean() for each in scores.values()))
    return found | {"retention": covered(statistics.retention_interval, truth, *scores.values())}


def of_alarms(rate: float, burst: float) -> list[Header]:
    """Simulated, since alarms are not stored by game: bursts of geometric length, in games as long as MsPacman's."""
    rng = np.random.default_rng(0)
    steps = np.tile(stored("ms_pacman/many-clean_default")["steps"], 50)
    counts = np.array([rng.geometric(1 / burst, bursts).sum() for bursts in rng.poisson(steps * rate / burst)])
    return covered(statistics.rate_interval, counts.sum() / steps.sum(), counts, steps)


if __name__ == "__main__":
    rows = {f"{TITLES[game]}, {name}": row for game in GAMES for name, row in of_game(game).items()}
    for burst, words in ((1, "one by one"), (2, "in bursts of 2"), (5, "in bursts of 5")):
        rows[f"Alarms on 0.1% of steps, {words}"] = of_alarms(0.001, burst)
    save_json(RESULTS / "coverage.json", "result", {"sizes": SIZES, "draws": DRAWS, "rows": rows})
