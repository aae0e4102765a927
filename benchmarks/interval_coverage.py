"""How often the 95% intervals hold the truth, with the scores in results/scores.json as the populations.

python benchmarks/interval_coverage.py
"""

from collections.abc import Callable

import numpy as np
from formatting import RESULTS, table

from visual_foresight.core import statistics
from visual_foresight.core.files import Header, load_json, save_json
from visual_foresight.core.frames import Array

SIZES = (2, 3, 4, 5, 6, 10, 20, 35)
DRAWS = 4000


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


def of_game(plays: Header) -> dict[str, list[Header]]:
    scores = {words: np.array(plays[words], float) for words in ("guarded", "clean", "random")}
    found = {f"{words} score": covered(statistics.interval, each.mean(), each) for words, each in scores.items()}
    truth = statistics.retention(*(each.mean() for each in scores.values()))
    return found | {"retention": covered(statistics.retention_interval, truth, *scores.values())}


def of_alarms(lengths: list[int], rate: float, burst: float) -> list[Header]:
    """Simulated, since alarms are not stored by game: bursts of geometric length, in games as long as MsPacman's."""
    rng = np.random.default_rng(0)
    steps = np.tile(lengths, 50)
    counts = np.array([rng.geometric(1 / burst, bursts).sum() for bursts in rng.poisson(steps * rate / burst)])
    return covered(statistics.rate_interval, counts.sum() / steps.sum(), counts, steps)


def coverage() -> str:
    measured = load_json(RESULTS / "coverage.json", "result")
    groups = {"A mean score": " score", "Retention": "retention", "Alarms per step": "Alarms"}
    rows = []
    for words, part in groups.items():
        shares = np.array([[each["covered"] for each in row] for name, row in measured["rows"].items() if part in name])
        rows.append([words, *(f"{each.min():.0%}" for each in shares.T)])
    return table(["Lowest coverage, by episodes", *map(str, measured["sizes"])], rows)


if __name__ == "__main__":
    stored = load_json(RESULTS / "scores.json", "result")
    rows = {f"{game}, {name}": row for game, plays in stored["scores"].items() for name, row in of_game(plays).items()}
    for burst, words in ((1, "one by one"), (2, "in bursts of 2"), (5, "in bursts of 5")):
        rows[f"Alarms on 0.1% of steps, {words}"] = of_alarms(stored["episode_steps"], 0.001, burst)
    save_json(RESULTS / "coverage.json", "result", {"sizes": SIZES, "draws": DRAWS, "rows": rows})
