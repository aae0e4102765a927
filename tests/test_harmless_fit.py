"""`fit` hands over no guard that harms clean play, and claims no rate that its steps cannot support."""

import json

import numpy as np
import pytest
from support import CATCH, Catch, CatchPolicy, foresight
from typer.testing import CliRunner

import visual_foresight as vf
from visual_foresight.cli import app
from visual_foresight.core.progress import Budget
from visual_foresight.defences.foresight.presets import standard_presets
from visual_foresight.defences.foresight.thresholds import alarms_held_out
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation.record import record
from visual_foresight.fitting import fit_budget
from visual_foresight.fitting.predictor import train_predictor
from visual_foresight.fitting.restoration_choice import SELECTING, candidates, scores_less, scores_tell


class Faint(Catch):
    contrast = 8

    def _draw(self):
        stack = super()._draw()
        stack[stack == 240] = 40 + self.contrast
        return stack


class Fainter(Faint):
    contrast = 2


def policy_for(env):
    return vf.load_policy(CatchPolicy(200 / env.contrast), output="logits")


@pytest.mark.slow
def test_faint_sprites_get_a_weaker_restoration_and_keep_their_score(tmp_path):
    vf.fit(policy_for(Faint), Faint, steps=200).save(tmp_path / "g")
    guard = vf.Guard.load(tmp_path / "g", policy_for(Faint))
    choice = guard.verdict["restoration"]
    ladder, tried = list(candidates(guard.core.predictor)), {t["restores"]: t["harmless"] for t in choice["tried"]}
    assert (tried[ladder[ladder.index(choice["restores"]) - 1]], tried[choice["restores"]]) == (False, True)
    assert guard.core.preset.restoration.most_levels < Faint.contrast
    assert choice["restores"] in guard.verdict["problems"][0]
    assert vf.evaluate(guard.policy, Faint, guard=guard, episodes=40)["mean_return"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("budget", [{"steps": 100}, {"minutes": 0.5}], ids=str)
def test_calibrating_a_bare_predictor_keeps_the_clean_score(budget, tmp_path):
    policy = policy_for(Faint)
    recording = record(policy, Faint, tmp_path / "play", Budget(200))
    predictor = train_predictor(recording, tmp_path / "run", Budget(12))["predictor"]
    with pytest.warns(vf.ForesightWarning, match="shown to be harmless"):
        guard = vf.calibrate(policy, Faint, predictor, **budget)
    unchecked = vf.calibrate(policy, Faint, predictor, steps=100, presets=standard_presets(guard.file.predictor))
    scores = [vf.evaluate(policy, Faint, guard=each, episodes=40)["mean_return"] for each in (guard, unchecked)]
    assert scores[1] < 0.5 < scores[0] == 1


@pytest.mark.slow
def test_a_guard_that_can_only_watch_says_so_everywhere_and_keeps_its_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "from test_harmless_fit import *\ndef policy():\n    return policy_for(Fainter)\n"
    )
    command = ["fit", "--policy", "mine.py:policy", "--env", "mine.py:Fainter", "--out", "g", "--steps"]
    with pytest.warns(vf.ForesightWarning, match="only watches"):
        done = CliRunner().invoke(app, [*command, "100"])
    assert done.exit_code == 1
    assert all(words in done.stdout for words in ("only watches", "--steps 60000", "kept in g.work", "700 held-out"))
    with pytest.warns(vf.ForesightWarning, match="g only watches"):
        guard = vf.Guard.load("g", policy_for(Fainter))
    result = vf.evaluate(guard.policy, Fainter, guard=guard, episodes=20)
    assert (result["mean_return"], result["action_loss"]["mean"]) == (1, 0)
    attacked = vf.evaluate(guard.policy, Fainter, guard=guard, attacker=vf.Attacker("noise", "8/255"), episodes=2)
    assert attacked["guard"]["alarm_rate"] > 0.9

    frames = (tmp_path / "g.work/recording/frames.bin").read_bytes()
    with pytest.warns(vf.ForesightWarning, match="only watches"):
        done = CliRunner().invoke(app, [*command, "200", "--force", "--json"])
    assert json.loads(done.stdout)["training"]["recording"]["steps"] == 200
    assert (tmp_path / "g.work/recording/frames.bin").read_bytes().startswith(frames)


def test_a_few_changed_actions_that_cost_score_are_harm():
    clean = [1.0] * 40
    assert scores_less([1.0] * 32 + [0.0] * 8, clean, floor=0)
    assert not scores_less([1.0] * 39 + [0.0], clean, floor=0)
    assert scores_less([60, 110], [420, 380], floor=2)
    assert not scores_less([14, 18], [17, 16], floor=-20)
    assert not scores_less([907.0, 907.1, 906.9] * 5, [907.5] * 15, floor=-30)


def test_a_few_episodes_can_show_a_small_drop_only_if_their_scores_lie_close_together():
    assert scores_tell([30, 31, 29, 30], floor=0)
    assert not scores_tell([30, 31, 29, 30], floor=25)
    assert not scores_tell([3100, 6400, 4200, 2500], floor=800)
    assert scores_tell([3100, 6400, 4200, 2500] * 10, floor=800)


def test_a_larger_action_loss_passes_only_where_many_episodes_keep_their_score(catch_guard):
    tried = catch_guard.verdict["restoration"]["tried"]
    played = [each for each in tried if each["scores"] and each["action_loss"] > 0.01]
    assert played
    for each in played:
        assert (each["scores"]["episodes"] >= 40, each["action_loss"] <= 0.04) == (True, True)
        assert each["harmless"] == (each["scores"]["guarded"] >= 0.98)


def test_too_few_held_out_steps_show_nothing_to_be_harmless(tmp_path, catch_guard_file, catch_policy):
    foresight("record", *CATCH, "--steps", 300, "--out", tmp_path)
    with pytest.warns(vf.ForesightWarning, match="105 held-out steps.*a longer log"):
        assert vf.fit(catch_policy, log=tmp_path, predictor=catch_guard_file, steps=100).core.preset.only_watches


@pytest.mark.slow
def test_no_rate_is_claimed_from_episodes_that_never_ended(pong):
    guard = vf.fit("zoo:pong", pong, predictor="zoo:pong", steps=100)
    assert guard.verdict["restoration"]["restores"] in SELECTING
    assert guard.verdict["false_alarms"]["steps"] == 700
    assert guard.verdict["false_alarms"]["rate_at_most"] is None
    assert not vf.calibrate("zoo:pong", pong, "zoo:pong", rate=0.3, steps=200).core.preset.calibration["supported"]


class Flickering(Catch):
    """Late in its long episodes, the background starts to flicker."""

    def step(self, action):
        self.age = getattr(self, "age", 0) + 1
        if self.row == 15:
            self.row, self.column = 0, int(self.np_random.integers(2, 20))
        stack = super().step(action)[0]
        if self.age > 150:
            stack[-1, :4] += self.np_random.integers(4, size=(4, 22), dtype=np.uint8)
        return stack, 0.0, self.age == 300, False, {}

    def reset(self, **settings):
        self.age = 0
        return super().reset(**settings)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::visual_foresight.ForesightWarning")
def test_a_threshold_that_held_out_play_refutes_is_set_again(catch_guard_file, catch_policy):
    guard = vf.fit(catch_policy, Flickering, predictor=catch_guard_file, steps=300, rate=0.02)
    assert guard.verdict["false_alarm_rate"] > 0.2
    assert any("threshold was raised to suit that play" in each for each in guard.verdict["problems"])
    seen = []
    assert (
        vf.evaluate(catch_policy, Flickering, guard=guard, episodes=4, watch=seen.append)["guard"]["alarm_rate"] < 0.15
    )
    # A fault of the camera raises an alarm whatever the threshold.
    assert np.mean([(each.response.alarm & ~each.response.diagnosis.is_faulty).numpy() for each in seen]) < 0.06


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::visual_foresight.ForesightWarning")
def test_the_late_part_of_an_episode_pages_no_one_though_calibration_never_saw_it(catch_guard_file, catch_policy):
    class Busier(Flickering):
        def step(self, action):
            stack, *rest = super().step(action)
            if self.age > 150:
                stack[-1, :4] = self.np_random.integers(120, size=(4, 22), dtype=np.uint8)
            return stack, *rest

    fitted = vf.fit(catch_policy, Busier, predictor=catch_guard_file, steps=300)
    calibrated = vf.calibrate(catch_policy, Busier, catch_guard_file, steps=100)
    incidents = [vf.evaluate(catch_policy, Busier, guard=each, episodes=2)["guard"] for each in (calibrated, fitted)]
    assert [each["incidents"] > 0 for each in incidents] == [True, False]


def test_a_threshold_is_judged_on_episodes_that_it_was_not_found_on():
    """Each episode has a level of its own, as with a random layout. On its own data, no step is over the threshold."""
    episodes = [np.full((200, 1), level) for level in (1.0, 2.0, 3.0, 4.0)]
    assert alarms_held_out(vf.Preset(), episodes, rate=0.001) == [0, 0, 0, 200]


def test_a_slow_env_gets_more_of_the_minutes(monkeypatch, pong_policy):
    def minutes(env_seconds):
        monkeypatch.setattr(fit_budget, "env_seconds", lambda *given: env_seconds)
        budget = fit_budget.FitBudget(10, None)
        budget.time_env(EnvPool("Pong"), pong_policy)
        return budget.recording().minutes, budget.training().minutes

    fast, slow = minutes(0.001), minutes(0.17)
    assert fast[0] < 1 < 3 < slow[0]
    assert sum(fast) == pytest.approx(sum(slow))
