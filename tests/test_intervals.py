import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import ROOT

from visual_foresight.core import statistics
from visual_foresight.report.audit import write_audit_report

DRAWS = 1500
_rng = np.random.default_rng(1)
POPULATIONS = {
    "skewed": 1000 * _rng.lognormal(0, 0.6, 2000),
    "two clusters": np.where(_rng.random(2000) < 0.35, 6500, 3500) + _rng.normal(0, 450, 2000),
    "few scores": _rng.choice([29, 30, 31, 32], 2000, p=[0.05, 0.45, 0.35, 0.15]),
    "mostly the lowest score": _rng.choice([-21, -20, -19], 2000, p=[0.75, 0.2, 0.05]),
}


def coverage(method, truth, games, *populations):
    """Of the intervals that were given, which must be most."""
    draws = np.random.default_rng(0).integers(len(populations[0]), size=(DRAWS, games))
    given = [bounds for draw in draws if (bounds := method(*(each[draw] for each in populations)))]
    assert len(given) > DRAWS / 2
    return np.mean([low <= truth <= high for low, high in given])


@pytest.mark.parametrize("games", [4, 6, 10])
@pytest.mark.parametrize("name", POPULATIONS)
def test_the_interval_of_a_mean_covers_it(name, games):
    scores = POPULATIONS[name]
    assert coverage(statistics.interval, scores.mean(), games, scores) >= 0.92


@pytest.mark.parametrize("games", [4, 10])
def test_the_interval_of_a_ratio_of_sums_covers_it(games):
    steps = POPULATIONS["skewed"].round()
    losses = steps * np.random.default_rng(2).beta(2, 20, len(steps))
    assert coverage(statistics.interval, losses.sum() / steps.sum(), games, losses, steps) >= 0.92


@pytest.mark.parametrize("games", [4, 10])
@pytest.mark.parametrize(("defended", "clean"), [("skewed", "two clusters"), ("mostly the lowest score", "few scores")])
def test_the_interval_of_a_retention_covers_it(defended, clean, games):
    plays = POPULATIONS[defended], POPULATIONS[clean], np.full(2000, -21)
    truth = statistics.retention(*(each.mean() for each in plays))
    assert coverage(statistics.retention_interval, truth, games, *plays) >= 0.92


@pytest.mark.parametrize("games", [1, 4, 10])
def test_the_interval_of_a_rate_covers_rare_alarms_that_come_in_bursts(games):
    rng, steps = np.random.default_rng(3), POPULATIONS["skewed"].round()
    alarms = np.array([rng.geometric(0.5, bursts).sum() for bursts in rng.poisson(steps / 2000)])
    assert coverage(statistics.rate_interval, alarms.sum() / steps.sum(), games, alarms, steps) >= 0.92


@pytest.mark.parametrize(("games", "most"), [(10, 1.35), (35, 1.1)])
def test_on_normal_scores_the_interval_is_little_wider_than_students(games, most):
    samples = np.random.default_rng(0).normal(size=(300, games))
    widths = [
        np.ptp(statistics.interval(each)) / np.ptp(stats.ttest_1samp(each, 0).confidence_interval()) for each in samples
    ]
    assert 1 < np.mean(widths) < most


@pytest.mark.parametrize("scores", [[0, 0], [-21] * 10, [0.25] * 4])
def test_tied_scores_leave_room_on_both_sides(scores):
    low, high = statistics.interval(scores)
    assert low < scores[0] < high


def test_the_retention_of_many_games_has_fiellers_bounds():
    rng = np.random.default_rng(0)
    clean, floor = rng.normal(10, 20, 400), rng.normal(2, 1, 400)
    defended = clean / 2 + rng.normal(0, 5, 400)
    for bound in statistics.retention_interval(defended, clean, floor):
        assert stats.ttest_1samp(defended - floor - bound * (clean - floor), 0).pvalue == pytest.approx(0.05, abs=1e-3)


@pytest.mark.parametrize("clean", [[5], [1, 9, 2], [-5, -5, -6]])
def test_retention_has_no_interval_unless_clean_play_clearly_beats_the_floor(clean):
    assert statistics.retention_interval([1] * len(clean), clean, [0] * len(clean)) is None


@pytest.mark.parametrize("counts", [[0], [7], [0, 0, 0], [2, 2, 2], [0, 0, 300], [500, 500]])
def test_the_interval_of_a_rate_holds_the_exact_binomial_one(counts):
    exact = stats.binomtest(sum(counts), 500 * len(counts)).proportion_ci()
    low, high = statistics.rate_interval(counts, [500] * len(counts))
    assert 0 <= low <= exact.low < exact.high <= high <= 1


def test_the_page_of_an_older_audit_takes_its_intervals_from_the_scores(tmp_path):
    with tarfile.open(ROOT / "tests/released/formats-1.tar.xz") as released:
        audit = json.load(released.extractfile("audit/audit.json"))
    stage, scores = audit["headline"] or audit["screening"], [60, 80, 75, 90]
    worst = [case["worst"] for case in audit["worst"]]
    for row in (*stage["clean"].values(), *stage["rows"], *worst):
        row |= {"returns": scores, "retention": 0.7625, "retention_interval": [0.75, 0.77]}
    stage["clean"]["none"]["returns"], stage["clean"]["random"]["returns"] = [100] * 4, [0] * 4
    page = Path(write_audit_report(audit, tmp_path)["page"]).read_text()
    assert "(75 to 77)" not in page
    assert page.count("(36 to 116)") >= len(worst)
