import json

import pytest
from browser import in_browser
from support import CATCH, foresight, kill_when

import visual_foresight as vf
from visual_foresight.studies import audit_figures

SMALL = ["--episodes", 4, "--max-steps", 16, "--attack-steps", 2]


@pytest.fixture(scope="module")
def audited(tmp_path_factory, catch_guard_file):
    """An audit that was killed on the way, and the cells that it had by then."""
    out = tmp_path_factory.mktemp("audit")
    command = ["audit", *CATCH, "--guard", catch_guard_file, "--out", out, *SMALL]
    kill_when(lambda: len(list(out.glob("cells/*.json"))) >= 6, *command, "--jobs", 2)
    early = {path: path.stat().st_mtime_ns for path in out.glob("cells/*.json")}
    return foresight(*command, "--jobs", 1), early, out


def test_a_killed_audit_keeps_its_cells(audited):
    summary, early, out = audited
    assert {path: path.stat().st_mtime_ns for path in early} == early
    assert len(early) < len(list(out.glob("cells/*.json")))
    assert summary["failures"] == []


def test_the_headline_is_the_lowest_return_of_the_bounded_attacks(audited, catch_policy, catch_guard_file):
    summary = audited[0]
    rows = [row for row in summary["screening"]["rows"] if row["eps"] and row["defence"] == "default"]
    worst = {case["defence"]: case["worst"] for case in summary["worst"]}
    assert set(worst) == {"default", "paper", "dead_band", "gray_levels", "none"}
    assert worst["default"]["mean_return"] == min(row["mean_return"] for row in rows)
    assert worst["none"]["retention"] <= 0
    assert {"stealth", "poison", "plant", "square", "sparse", "universal", "aware pgd"} <= {
        row["attack"] for row in rows
    }

    row = next(row for row in rows if row["attack"] == "aware pgd")
    setting = {
        "guard": vf.Guard.load(catch_guard_file, catch_policy),
        "attacker": vf.Attacker("pgd", "8/255", steps=2, aware=True),
    }
    again = vf.evaluate(catch_policy, CATCH[-1], episodes=4, seed=5000, **setting)
    assert (row["returns"], row["action_loss"]) == (again["returns"], again["action_loss"])


def test_the_page_says_that_it_is_a_screening_and_can_be_drawn_again(audited, tmp_path):
    page = (audited[2] / "audit.html").read_text()
    assert all(
        words in page for words in ("This is a screening", "Checks on the attacker", "Whole games: these were cut")
    )
    foresight("report", audited[2], "--out", tmp_path)
    assert (tmp_path / "audit.html").read_text() == page


@pytest.mark.slow
def test_in_a_browser_the_page_leads_with_the_worst_case(audited):
    worst = next(case["worst"] for case in audited[0]["worst"] if case["defence"] == "default")
    with in_browser(audited[2] / "audit.html") as page:
        assert f"({worst['attack']}) leaves default {worst['retention']:.0%}" in page.inner_text(".lead")


def test_the_audit_of_another_guard_is_not_overwritten(audited, tmp_path, catch_policy, catch_guard_file):
    vf.calibrate(catch_policy, CATCH[-1], catch_guard_file, steps=20).save(tmp_path / "other.guard")
    with pytest.raises(vf.ForesightError, match="another policy or guard"):
        foresight("audit", *CATCH, "--guard", tmp_path / "other.guard", "--out", audited[2])


def test_a_weak_attacker_fails_the_checks(audited):
    screening = json.loads(json.dumps(audited[0]["screening"]))
    for row in screening["rows"]:
        loss = 0.1 if row["settings"]["aware"] and row["attack"] != "square" else 0.5
        row |= {"action_loss": {"mean": loss, "interval": [loss - 0.05, loss + 0.05]}, "retention": 0.9}
    clean = screening["clean"]
    extras = {
        ("8/255", "doubled"): {**clean["none"], "action_loss": {"mean": 0, "interval": [0, 0]}},
        ("8/255", "unbounded"): clean["none"],
        ("8/255", "longer"): clean["random"] | {"attack": {"steps": 100}},
    }
    checks = audit_figures.checks(screening, extras)
    assert [check["passed"] for check in checks] == [False] * 7
    assert "not converged" in checks[-1]["detail"]


def test_a_policy_without_gradients_is_not_called_robust(tmp_path, catch_guard_file):
    (tmp_path / "mine.py").write_text(
        "import support\n\ndef policy():\n    return lambda x: support.CatchPolicy()(x).detach()\n"
    )
    mine = ["--policy", f"{tmp_path}/mine.py:policy", "--output", "logits", *CATCH[2:]]
    quick = [*SMALL[2:], "--episodes", 1, "--jobs", 1, "--skip-paper"]
    summary = foresight("audit", *mine, "--guard", catch_guard_file, "--out", tmp_path / "out", *quick)
    assert {row["attack"] for row in summary["screening"]["rows"] if row["eps"]} == {"noise", "square"}
    assert "cannot show robustness" in summary["left_out"][0]
    assert {row["defence"] for row in summary["screening"]["rows"]} == {"none", "default"}
    assert "preset paper" in summary["left_out"][1]


@pytest.mark.slow
def test_a_full_audit_scores_its_worst_attacks_on_fresh_games(tmp_path, catch_guard_file):
    summary = foresight(
        "audit", *CATCH, "--guard", catch_guard_file, "--out", tmp_path, "--full", "--eps", 0.0314, *SMALL, "--jobs", 1
    )
    assert {case["eps"] for case in summary["worst"]} == {"8/255"}
    assert len({case["defence"] for case in summary["worst"]} & {"dead_band", "gray_levels"}) == 1
    assert all(len(case["worst"]["returns"]) == 10 and not any(case["worst"]["cut"]) for case in summary["worst"])
    assert any("100 steps" in check["claim"] for check in summary["checks"])


def test_no_figure_stands_for_an_attack_that_did_not_run(audited):
    """The episodes are over before the first burst, and `stealth` needs a guard."""
    rows = audited[0]["screening"]["rows"]
    assert all(row["settings"]["attacked_steps"] for row in rows)
    assert any(note.startswith("frozen, where the episodes ended") for note in audited[0]["left_out"])
    compared = {row["attack"]: row["undefended_attack"] for row in rows}
    assert (compared["fgsm"], compared["stealth"]) == ("fgsm", "pgd")
