import pytest
from browser import in_browser
from support import CATCH, Catch, foresight, kill_when

import visual_foresight as vf
from visual_foresight.evaluation import audit_checks
from visual_foresight.report import leaderboard

SMALL = ["--episodes", 8, "--max-steps", 16, "--attack-steps", 2]


@pytest.fixture(scope="module")
def audited(tmp_path_factory, catch_guard_file):
    """An audit that was killed on the way, and the tasks that it had by then."""
    out = tmp_path_factory.mktemp("audit")
    command = ["audit", *CATCH, "--guard", catch_guard_file, "--out", out, *SMALL]
    kill_when(lambda: len(list(out.glob("cells/*.json"))) >= 6, *command, "--jobs", 2)
    early = {path: path.stat().st_mtime_ns for path in out.glob("cells/*.json")}
    return foresight(*command, "--jobs", 1), early, out


@pytest.mark.slow
def test_a_killed_audit_keeps_its_cells(audited):
    summary, early, out = audited
    assert {path: path.stat().st_mtime_ns for path in early} == early
    assert len(early) < len(list(out.glob("cells/*.json")))
    assert summary["failures"] == []


@pytest.mark.slow
def test_the_headline_is_the_lowest_return_of_the_bounded_attacks(audited, catch_policy, catch_guard_file):
    summary = audited[0]
    rows = [row for row in summary["screening"]["rows"] if row["eps"] and row["defence"] == "default"]
    worst = {case["defence"]: case["worst"] for case in summary["worst"]}
    assert set(worst) == {"default", "paper", "dead_band", "gray_levels", "none"}
    (entry,) = (
        each for each in summary["leaderboard"] if (each["defence"], each["threat"]) == ("default", "L-inf 8/255")
    )
    assert entry["action_loss"] == max(row["action_loss"]["mean"] for row in rows)
    assert entry["mean_return"] == worst["default"]["mean_return"] == min(row["mean_return"] for row in rows)
    assert worst["none"]["retention"] <= 0
    assert {"auto", "held", "lure", "stealth"} <= {row["attack"] for row in rows}
    assert {each["threat"] for each in summary["leaderboard"]} == {"L-inf 8/255", "L2 1", "L0 30", "patch"}

    row = next(row for row in rows if row["attack"] == "auto")
    setting = {
        "guard": vf.Guard.load(catch_guard_file, catch_policy),
        "attacker": vf.Attacker("auto", "8/255", steps=1),
    }
    again = vf.evaluate(catch_policy, CATCH[-1], episodes=8, seed=5000, **setting)
    assert (row["returns"], row["action_loss"]) == (again["returns"], again["action_loss"])


@pytest.mark.slow
def test_the_page_says_that_it_is_a_screening_and_can_be_drawn_again(audited, tmp_path):
    page = (audited[2] / "audit.html").read_text()
    assert all(
        words in page for words in ("This is a screening", "Checks on the attacker", "Whole episodes: these were cut")
    )
    foresight("report", audited[2], "--out", tmp_path)
    assert (tmp_path / "audit.html").read_text() == page


@pytest.mark.slow
def test_in_a_browser_the_page_leads_with_the_worst_case(audited):
    worst = next(case["worst"] for case in audited[0]["worst"] if case["defence"] == "default")
    with in_browser(audited[2] / "audit.html") as page:
        assert f"The guard: {worst['retention']:.0%}" in page.inner_text(".lead")
        assert page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth > 0)") == [True] * 2


@pytest.mark.slow
def test_the_audit_of_another_guard_is_not_overwritten(audited, tmp_path, catch_policy, catch_guard_file):
    vf.calibrate(catch_policy, CATCH[-1], catch_guard_file, steps=20).save(tmp_path / "other.guard")
    with pytest.raises(vf.ForesightError, match="another policy or guard"):
        foresight("audit", *CATCH, "--guard", tmp_path / "other.guard", "--out", audited[2])


def test_a_weak_attacker_fails_the_checks():
    losses = {("8/255", name, "mine"): 0.5 for name in (*audit_checks.RIVALS, audit_checks.LONGER)}
    losses |= {(eps, "auto", "mine"): 0.1 for eps in ("8/255", audit_checks.UNBOUNDED)}
    rows = [
        {"eps": f"{levels}/255", "attack": "auto", "defence": "mine", "action_loss": {"mean": 1 / levels}}
        for levels in (16, 2)
    ]
    checks = audit_checks.checks(losses, rows)
    assert [check["passed"] for check in checks] == [False] * 6
    assert any("not converged" in check["detail"] for check in checks)


@pytest.mark.slow
def test_the_report_says_whose_gradients_look_masked(catch_policy, tmp_path):
    defences = {"reversed": lambda obs: 2 * obs.detach() - obs, "rounded": lambda obs: (obs * 255).round() / 255}
    defences["honest"] = lambda obs: obs * 0.99
    quick = {"baselines": [], "standard_attacks": ["auto"], "episodes": 2, "attack_steps": 4, "jobs": 1}
    report = vf.audit(catch_policy, Catch, defences=defences, out=tmp_path, **quick)
    assert {each["name"] for each in report["defences"] if each["masked"]} == {"reversed", "rounded"}
    assert "The gradients of reversed look masked" in (tmp_path / "audit.html").read_text()
    assert all(row["action_loss"] > 0.9 for row in report["leaderboard"])


@pytest.mark.slow
def test_a_threat_holds_the_attacks_that_stayed_inside_it(audited):
    rows = [row for row in audited[0]["screening"]["rows"] if row["defence"] == "none"]
    inside = {
        leaderboard.threat_of(own): {row["attack"] for row in within} for own, within in leaderboard.threats(rows)
    }
    assert inside["L0 30"] >= {"auto l0", "held"}
    assert "fgsm" not in inside["L0 30"]
    assert "fgsm" in inside["L2 1"]


@pytest.mark.slow
def test_every_defence_faces_every_attack_that_applies_to_it(audited):
    faced = {}
    for row in audited[0]["screening"]["rows"]:
        faced.setdefault(row["defence"], set()).add(row["attack"])
    assert faced["default"] == faced["paper"] == faced["none"] | {"stealth"}
    assert faced["dead_band"] == faced["gray_levels"] == faced["none"]
    assert {check["defence"] for check in audited[0]["checks"]} == set(faced)


@pytest.mark.slow
def test_a_baseline_is_not_told_epsilon(audited, tmp_path):
    quick = [*SMALL, "--only", "noise", "--jobs", 1]
    other = foresight("audit", *CATCH, "--out", tmp_path, "--eps", "32/255", *quick)
    assert other["defences"] == audited[0]["defences"][:3]


@pytest.mark.slow
def test_a_policy_without_gradients_is_not_called_robust(tmp_path, catch_guard_file):
    (tmp_path / "mine.py").write_text(
        "import support\n\ndef policy():\n    return lambda x: support.CatchPolicy()(x).detach()\n"
    )
    mine = ["--policy", f"{tmp_path}/mine.py:policy", "--output", "logits", *CATCH[2:]]
    quick = [*SMALL[2:], "--episodes", 1, "--jobs", 1, "--skip-paper"]
    summary = foresight("audit", *mine, "--guard", catch_guard_file, "--out", tmp_path / "out", *quick)
    assert {row["attack"] for row in summary["screening"]["rows"] if row["eps"]} == {"auto", "fade", "lure"}
    assert "cannot show robustness" in summary["left_out"][0]
    assert {row["defence"] for row in summary["screening"]["rows"]} == {"none", "dead_band", "gray_levels", "default"}


@pytest.mark.slow
def test_a_full_audit_checks_convergence_at_every_epsilon(catch_policy):
    sizes = {"episodes": 2, "max_steps": 4, "horizon": 4, "attack_steps": 1, "jobs": 1}
    found = vf.audit(
        catch_policy, Catch, standard_attacks=["auto"], baselines=[], eps=["4/255", "8/255"], full=True, **sizes
    )
    claims = {check["claim"] for check in found["checks"] if "iterations" in check["claim"]}
    assert claims == {f"At {eps}, more iterations change little" for eps in ("4/255", "8/255")}


@pytest.mark.slow
def test_a_full_audit_scores_its_worst_attacks_on_fresh_games(tmp_path, catch_guard_file):
    summary = foresight(
        "audit", *CATCH, "--guard", catch_guard_file, "--out", tmp_path, "--full", "--eps", 0.0314, *SMALL, "--jobs", 1
    )
    assert {case["eps"] for case in summary["worst"]} == {"8/255"}
    assert len(summary["worst"]) == 5
    assert all(len(case["worst"]["returns"]) == 10 and not any(case["worst"]["cut"]) for case in summary["worst"])
    assert {"poison", "plant", "square", "sparse", "universal", "aware pgd"} <= {
        row["attack"] for row in summary["screening"]["rows"]
    }
    assert any("more iterations" in check["claim"] for check in summary["checks"])


@pytest.mark.slow
def test_no_figure_stands_for_an_attack_that_did_not_run(audited):
    """The episodes are over before the first burst."""
    assert all(row["settings"]["attacked_steps"] for row in audited[0]["screening"]["rows"])
    assert any(
        note.startswith("The episodes ended before these attacked a step: frozen") for note in audited[0]["left_out"]
    )
