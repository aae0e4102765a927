"""Users' own policies, defences and attacks, in `evaluate` and in an audit."""

import csv
import io
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from browser import in_browser
from PIL import Image
from support import CATCH, ROOT, Catch, CatchPolicy, foresight

import visual_foresight as vf

QUICK = {"standard_attacks": ["fgsm"], "baselines": [], "episodes": 8, "jobs": 1}
PARTS = """
import torch, visual_foresight as vf
from limits import FAINT

def denoiser(frames):
    return torch.where((frames - 40 / 255).abs() < FAINT, 40 / 255, frames)

class Halving(torch.nn.Module):
    def forward(self, frames):
        return frames / 2 + 20 / 255

def attack(context):
    return context.clean + context.eps * (torch.arange(22) - 10.5).sign()
"""


def denoiser(frames):
    return torch.where((frames - 40 / 255).abs() < 10 / 255, 40 / 255, frames)


class Alarming:
    """Remembers the last frame, and alarms when many pixels differ from it."""

    def initial_state(self, envs):
        return {"last": torch.full((envs, 18, 22), 40 / 255), "steps": torch.zeros(envs)}

    def step(self, state, obs, last_action):
        score = ((obs[:, -1] - state["last"]).abs() > 1e-3).float().mean((1, 2))
        return {"last": obs[:, -1], "steps": state["steps"] + 1}, vf.Defended(obs, score, score > 0.1)


def test_a_plain_function_defends_as_it_would_inside_the_policy(catch_policy):
    attacker, within = (
        vf.Attacker("noise", "8/255"),
        vf.load_policy(lambda x: CatchPolicy()(denoiser(x)), output="logits"),
    )
    defended = vf.evaluate(catch_policy, Catch, defence=denoiser, attacker=attacker)
    assert defended["returns"] == vf.evaluate(within, Catch, attacker=attacker)["returns"]
    assert vf.evaluate(catch_policy, Catch, attacker=attacker)["mean_return"] < defended["mean_return"] / 2
    assert (defended["defence"]["name"], defended["guard"]) == ("denoiser", None)


def jpeg(frames):
    def saved(plane):
        Image.fromarray(plane).save(buffer := io.BytesIO(), "JPEG", quality=100)
        return np.array(Image.open(buffer))

    planes = (frames.numpy() * 255).round().astype(np.uint8)
    return np.array([[saved(plane) for plane in stack] for stack in planes]) / 255


@pytest.mark.parametrize("hiding", [lambda frames: (frames * 255).round() / 255, jpeg], ids=["rounding", "jpeg"])
def test_a_defence_that_hides_its_gradient_does_not_stop_an_aware_attack(hiding, catch_policy):
    attacker = vf.Attacker("fgsm", "8/255", objective="worst", aware=True)
    result = vf.evaluate(catch_policy, Catch, defence=hiding, attacker=attacker, episodes=3)
    assert result["defence"]["backward_pass"] == "identity"
    assert result["action_loss"]["mean"] > 0.9


@pytest.mark.parametrize("noise", [torch.randn_like, lambda x: torch.from_numpy(np.random.normal(size=x.shape))])
def test_a_random_defence_repeats_itself_and_leaves_the_callers_streams(noise, catch_policy):
    def loss(seed):
        return vf.evaluate(catch_policy, Catch, defence=lambda x: x + 0.05 * noise(x), seed=seed)["action_loss"]

    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    assert loss(0) == loss(0) != loss(1)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert np.array_equal(np.random.get_state()[1], before[1])


def test_a_module_is_left_as_it_was(catch_policy):
    module = torch.nn.Sequential(torch.nn.BatchNorm2d(2), torch.nn.Dropout(0.9))
    assert vf.evaluate(catch_policy, Catch, defence=module)["mean_return"] == 1
    assert module.training
    assert not module[0].num_batches_tracked


def test_a_defence_with_memory_starts_afresh_in_each_episode_and_is_scored_as_a_detector(catch_policy):
    counts, attacker = [], vf.Attacker("fgsm", "8/255", ratio=0.5, objective="worst")

    def watch(step):
        counts.extend(zip(step.response.state["steps"].tolist(), (each.steps for each in step.episodes), strict=True))

    result = vf.evaluate(
        catch_policy, Catch, defence=Alarming(), attacker=attacker, episodes=20, detection=True, watch=watch
    )
    assert len(counts) == 20 * 16
    assert all(ours == true for ours, true in counts)
    assert result["detection"]["average_precision"] > result["detection"]["chance_level"]
    assert (result["guard"]["alarm_rate"] > 0.4, result["guard"]["incidents"]) == (True, None)


def test_stealth_keeps_under_a_users_own_alarm(catch_policy):
    def step(self, state, obs, last_action):
        score = ((obs[:, -1] - 40 / 255).abs() > 1e-3).float().mean((1, 2))
        return state, vf.Defended(obs, score, score > 0.1)

    loud, quiet = (
        vf.evaluate(
            catch_policy, Catch, defence=with_step(step), attacker=vf.Attacker(name, "8/255", steps=2), episodes=2
        )
        for name in ("pgd", "stealth")
    )
    assert (quiet["guard"]["alarm_rate"], loud["guard"]["alarm_rate"]) == (0, 1)
    assert quiet["action_loss"]["mean"] > 0.1
    with pytest.raises(vf.ForesightError, match="with a score"):
        vf.evaluate(catch_policy, Catch, defence=denoiser, attacker=vf.Attacker("stealth"))


def with_step(step, initial_state=lambda self, envs: torch.zeros(envs)):
    return type("Mine", (), {"initial_state": initial_state, "step": step})()


@pytest.mark.parametrize(
    ("defence", "cause"),
    [
        (lambda x: x[:, -1:], r"shape \(6, 1, 18, 22\) for a batch of \(6, 2, 18, 22\)"),
        (lambda x: x * 255, "reach 255"),
        (lambda x: x / 0, "reach nan"),
        (lambda x: None, "fails on a float batch"),
        (lambda x: x - x.mean(), "mixes the rows"),
        (torch.nn.Conv2d(3, 3, 1), "fails on a float batch of shape"),
        (torch.nn.Identity, "must be a function, a module"),
        ("deadband", "Did you mean dead_band"),
        ("dead_band:wide", "whole number"),
        (with_step(lambda self, state, obs, action: vf.Defended(obs)), "must return the pair"),
        (with_step(lambda self, state, obs, action: (state.add_(1), obs)), "in place"),
        (
            with_step(lambda self, state, obs, action: (state, obs), lambda self, envs: torch.zeros(1)),
            "one row for each",
        ),
        (with_step(lambda self, state, obs, action: (state, vf.Defended(obs, 0.5))), "its score as a tensor"),
        (with_step(lambda self, state, obs, action: (state, vf.Defended(obs, state, state))), "its alarm .* one bool"),
    ],
)
def test_the_checker_names_what_is_wrong_with_a_defence(defence, cause, catch_policy):
    with pytest.raises(vf.ForesightError, match=cause):
        vf.check_defence(defence, catch_policy, Catch)


def test_the_checker_warns_of_a_memory_outside_the_state(catch_policy):
    seen = []

    def averaging(frames):
        seen.append(frames.mean().item())
        return frames * 0 + np.mean(seen)

    with pytest.warns(vf.ForesightWarning, match="If it keeps a memory"):
        vf.check_defence(averaging, catch_policy, Catch)


@pytest.mark.parametrize(
    ("attack", "cause"),
    [
        (lambda context: context.clean[0], "returned shape"),
        (lambda context: None, "returned a NoneType"),
        (lambda frames, eps: frames, "fails in play with TypeError"),
        (type("Mine", (), {"needs": ["scores"], "__call__": print})(), "Did you mean score"),
    ],
)
def test_the_checker_names_what_is_wrong_with_an_attack(attack, cause, catch_policy):
    with pytest.raises(vf.ForesightError, match=cause):
        vf.check_attack(attack, catch_policy, Catch)


class Remembering(torch.nn.Module):
    """Sees the ball in an episode's first frame alone, and counts its own moves."""

    def initial_state(self, envs):
        return torch.zeros(envs), torch.zeros(envs, dtype=torch.bool)

    def forward(self, obs, state):
        gap = torch.where(state[1], state[0], CatchPolicy()(obs)[:, 2] * 255 / 200)
        logits = torch.stack([-gap, torch.full_like(gap, 0.5), gap], dim=1)
        return logits, (gap - (logits.argmax(1) - 1), torch.ones_like(state[1]))


def test_a_policy_with_a_state_remembers_only_what_the_defence_let_through(catch_guard_file):
    policy, attacker = vf.load_policy(Remembering(), output="logits"), vf.Attacker("fgsm", "8/255", objective="worst")
    assert vf.evaluate(policy, Catch, episodes=20)["mean_return"] == 1
    attacked = vf.evaluate(policy, Catch, attacker=attacker, episodes=20)
    assert (attacked["mean_return"], attacked["action_loss"]["mean"] > 0.3) == (0, True)
    assert vf.evaluate(policy, Catch, defence=denoiser, attacker=attacker, episodes=20)["mean_return"] > 0.3
    guard = vf.calibrate(policy, Catch, catch_guard_file, steps=10)
    assert vf.evaluate(policy, Catch, guard=guard, attacker=attacker, episodes=20)["mean_return"] > 0.3


def by_defence(report):
    return {row["defence"]: row for row in report["leaderboard"]}


def test_a_bare_policy_is_audited_with_no_guard_and_no_folder(catch_policy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (row,) = vf.audit(catch_policy, Catch, **QUICK)["leaderboard"]
    assert (row["defence"], row["threat"], row["attack"]) == ("none", "L-inf 8/255", "fgsm")
    assert (row["retention"] <= 0, row["action_loss"] > 0.9) == (True, True)
    assert not list(tmp_path.iterdir())


def test_a_threat_holds_the_attacks_of_smaller_ones(catch_policy):
    def only_when_faint(context):
        return context.clean + (context.eps < 0.02) * context.eps * (torch.arange(22) - 10.5).sign()

    setting = QUICK | {"standard_attacks": [], "attacks": {"mine": only_when_faint}, "eps": ["8/255", "2/255"]}
    small, large = vf.audit(catch_policy, Catch, **setting)["leaderboard"]
    assert (large["threat"], large["attack_eps"]) == ("L-inf 8/255", "2/255")
    assert large["action_loss"] == small["action_loss"] > 0.3


@pytest.mark.slow
def test_an_edited_defence_alone_is_measured_again(catch_policy, tmp_path):
    def audited(reach):
        defences = {"mine": lambda x: torch.where((x - 40 / 255).abs() < reach / 255, 40 / 255, x)}
        before = set(tmp_path.glob("cells/*"))
        report = vf.audit(catch_policy, Catch, defences=defences, out=tmp_path, **QUICK)
        new = {json.loads(path.read_text())["settings"]["defence"] for path in set(tmp_path.glob("cells/*")) - before}
        return by_defence(report)["mine"]["action_loss"] < 0.5, new

    assert [audited(reach) for reach in (10, 10, 2)] == [(True, {"mine", "none"}), (True, set()), (False, {"mine"})]


def test_another_baseline_under_the_same_name_is_tuned_again(catch_policy, tmp_path):
    for baseline in ("dead_band", "gray_levels"):
        vf.audit(catch_policy, Catch, defences={"mine": baseline}, out=tmp_path, max_steps=4, **QUICK)
    labels = [json.loads(path.read_text())["label"] for path in tmp_path.glob("cells/*")]
    assert labels.count("tuning mine") == 2


def test_where_scores_tell_nothing_the_page_leads_with_action_loss(catch_policy, tmp_path):
    page = Path(vf.audit(catch_policy, Catch, max_steps=4, out=tmp_path, **QUICK)["page"]).read_text()
    lead = page.split('class="lead">')[1].split("</table>")[0]
    assert "action loss" in lead
    assert "undefined" not in lead
    assert (tmp_path / "tables/leaderboard.tex").read_text().splitlines()[2].startswith("Action loss &")


@pytest.fixture
def parts(tmp_path):
    folder = tmp_path / "mine"
    folder.mkdir()
    shutil.copy(ROOT / "tests/support.py", folder / "task.py")
    (folder / "parts.py").write_text(PARTS)
    (folder / "limits.py").write_text("FAINT = 10 / 255\n")
    frames = (torch.zeros(2, 2, 18, 22),)
    torch.export.save(torch.export.export(CatchPolicy(3.0), frames), folder / "keen.pt2")
    command = ["audit", "--policy", f"{folder}/task.py:catch_policy", "--policy", folder / "keen.pt2", "--trust"]
    command += ["--output", "logits", "--env", f"{folder}/task.py:Catch", "--only", "fgsm", "--episodes", 8]
    return command + [
        word
        for option, name in (("defence", "denoiser"), ("defence", "Halving"), ("attack", "attack"))
        for word in (f"--{option}", f"{folder}/parts.py:{name}")
    ]


@pytest.mark.slow
def test_several_policies_and_users_parts_in_workers_as_in_one_process(parts, tmp_path, catch_guard_file):
    parts = [*parts, "--guard", catch_guard_file, "--skip-paper"]
    alone, shared = (foresight(*parts, "--out", tmp_path / f"{jobs}", "--jobs", jobs) for jobs in (1, 2))
    assert alone["failures"] == shared["failures"] == []
    assert alone["leaderboard"] == shared["leaderboard"]
    found = {(row["policy"], row["defence"]) for row in alone["leaderboard"]}
    shared_by_both = {"none", "dead_band", "gray_levels", "denoiser", "Halving"}
    assert found == {("CatchPolicy", "default"), *((p, d) for p in ("CatchPolicy", "keen.pt2") for d in shared_by_both)}
    assert {row["attack"] for row in alone["audits"][1]["screening"]["rows"]} == {"fgsm", "attack"}
    assert {path.name for path in (tmp_path / "1/figures").iterdir()} == {
        f"{name}.{kind}" for name in ("retention", "frames-1", "frames-2") for kind in ("svg", "pdf")
    }


def test_what_cannot_be_copied_runs_in_this_process(catch_policy, capsys):
    held = (each for each in ())
    report = vf.audit(catch_policy, Catch, defences={"mine": lambda x: x * bool(held)}, **QUICK | {"jobs": 2})
    assert (set(by_defence(report)), report["failures"]) == ({"none", "mine"}, [])
    assert "One process does all the work" in capsys.readouterr().err


def test_evaluate_takes_users_parts_on_the_command_line(parts):
    defence, attack = parts[-5], parts[-1]
    bare, defended = (
        foresight("evaluate", *CATCH, "--attack", attack, "--eps", "8/255", *more)
        for more in ([], ["--defence", defence])
    )
    assert bare["mean_return"] < defended["mean_return"]


@pytest.mark.slow
def test_on_ray_the_workers_need_none_of_the_users_files(parts, tmp_path):
    isolated = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else []), sys.executable]
    command = [*isolated, ROOT / "tests/ray_cluster.py", *map(str, parts), "--out", "ray"]
    subprocess.run(command, cwd=tmp_path, check=True)
    here = foresight(*parts, "--out", tmp_path / "here", "--jobs", 1)
    assert json.loads((tmp_path / "ray/audit.json").read_text())["leaderboard"] == here["leaderboard"]


@pytest.mark.slow
def test_a_users_names_stay_text(catch_policy, tmp_path):
    name = r"=<img src=x onerror=alert(1)> $\frac$ 5% & a_b"
    report = vf.audit(catch_policy, Catch, defences={name: denoiser}, out=tmp_path, **QUICK)
    with in_browser(Path(report["page"])) as page:
        assert name in page.inner_text(".board")
    with (tmp_path / "tables/leaderboard.csv").open() as file:
        assert {row["defence"] for row in csv.DictReader(file)} == {"none", f"'{name}"}
    assert r"\$\textbackslash{}frac\$ 5\% \& a\_b" in (tmp_path / "tables/leaderboard.tex").read_text()


@pytest.mark.slow
def test_the_example_audits_a_denoiser_and_an_attack_beside_the_guard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = ROOT / "examples/audit_own_parts.py"
    assert len(example.read_text().splitlines()) < 30
    rows = by_defence(runpy.run_path(example, run_name="__main__")["report"])
    assert rows["default"]["action_loss"] < 0.2 < 0.7 < rows["none"]["action_loss"]
    assert rows["mine"]["attack"] == "mine"
