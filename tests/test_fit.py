from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import Catch, CatchPolicy, foresight, kill_when

import visual_foresight as vf
from visual_foresight.core import progress
from visual_foresight.defences.foresight.recoveries import ActOnDelivered
from visual_foresight.defences.foresight.thresholds import raised, scores_of, threshold_for, with_threshold
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import pace
from visual_foresight.evaluation.sanity_check import sanity_check
from visual_foresight.evaluation.seeds import seeds_for, seeds_for_testing
from visual_foresight.fitting.verdict import verdict


def test_the_threshold_gives_the_rate_asked_for():
    samples = np.random.default_rng(0).random((500, 999))
    assert np.mean([1 - threshold_for(scores, 0.01) for scores in samples]) == pytest.approx(0.01, rel=0.05)


def test_raising_a_threshold_keeps_the_higher_limit_of_each_kind():
    rng = np.random.default_rng(0)
    early, late = (rng.random((10_000, 2)) * each for each in ([1, 4], [3, 2]))
    preset = raised(with_threshold(vf.Preset(), early, 0.01), late, 0.01)
    alarms = scores_of(np.array([[2.9, 3.9], [3.1, 0], [0, 4.1]]), preset) > preset.threshold
    assert alarms.tolist() == [False, True, True]


def test_evidence_that_is_nearly_always_zero_does_not_blind_the_rest():
    evidence = np.stack([np.random.default_rng(0).random(5000), np.arange(5000) < 8], axis=1)
    preset = with_threshold(vf.Preset(), evidence, 1e-3)
    assert scores_of(np.array([[1.5, 0]]), preset) > preset.threshold


@pytest.mark.slow
def test_fresh_games_keep_to_the_calibrated_rate(catch_policy, catch_guard_file):
    guard = vf.Guard.load(catch_guard_file, catch_policy)
    assert guard.core.preset.calibration["supported"]
    assert vf.evaluate(catch_policy, Catch(), guard=guard, episodes=100)["guard"]["alarm_rate"] <= 0.04


def test_calibration_does_not_promise_what_its_data_cannot_support(catch_policy, catch_guard_file):
    found = vf.calibrate(catch_policy, Catch(), catch_guard_file, rate=1e-4, steps=200).core.preset.calibration
    assert not found["supported"]
    assert found["rate_at_most"] > 0.01


@pytest.mark.slow
def test_the_same_seed_and_steps_give_the_same_guard(catch_policy):
    stream = torch.get_rng_state()
    first, again, other = (vf.fit(catch_policy, Catch(), steps=200, seed=seed) for seed in (1, 1, 2))
    assert first.file.presets == again.file.presets
    assert first.file.presets["paper"].threshold != other.file.presets["paper"].threshold
    assert torch.equal(first.core.predictor.decoder.weight, again.core.predictor.decoder.weight)
    assert torch.equal(torch.get_rng_state(), stream)


@pytest.mark.slow
def test_fit_records_with_the_exploration_asked_for(catch_policy):
    recorded = vf.fit(catch_policy, Catch, steps=100, explore=0).file.training["recording"]
    assert (recorded["explore"], recorded["mean_score"]) == (0, 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::visual_foresight.ForesightWarning")
@pytest.mark.parametrize("step_seconds", [0.01, 0.3])
def test_fit_keeps_to_its_minutes_and_uses_them(catch_policy, monkeypatch, step_seconds):
    """The clock is the test's own: it moves a little at each reading, and further at each step of the env."""
    now = [0.0]

    def clock():
        now[0] += 0.01
        return now[0]

    class Slow(Catch):
        def step(self, action):
            now[0] += step_seconds
            return super().step(action)

    for module in (progress, pace):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=clock, perf_counter=clock))
    guard = vf.fit(catch_policy, Slow, minutes=1)
    assert 40 < now[0] <= 60
    assert guard.file.training["updates"] > 0
    assert set(guard.file.presets) == {"default", "paper"}


def test_fit_ends_with_a_verdict_from_held_out_games(catch_guard):
    found = catch_guard.verdict
    assert found["scores"]["attacked"] < found["scores"]["attacked_guarded"] <= found["scores"]["clean"] == 1
    fresh = vf.evaluate(catch_guard.policy, Catch, guard=catch_guard, episodes=100)["guard"]["alarm_rate"]
    assert fresh <= found["false_alarms"]["rate_at_most"] < 0.1 < 0.9 < found["attack_alarm_rate"]
    assert catch_guard.core.preset.restoration
    assert [each for each in found["problems"] if "no stronger restoration" not in each] == []


@pytest.mark.slow
def test_a_longer_fit_learns_a_corrector_that_is_harmless(catch_policy):
    """With the steps of `catch_guard`, that depends on the processor's rounding."""
    guard = vf.fit(catch_policy, Catch, steps=12_000, rate=0.02)
    assert guard.core.preset.restoration.corrects
    assert [each for each in guard.verdict["problems"] if "no stronger restoration" not in each] == []


def test_the_guard_file_states_the_threats_that_it_was_tried_against(catch_guard):
    losses = {(each["threat"], each["size"]): each["action_loss"] for each in catch_guard.verdict["threats"]}
    assert list(losses) == [("linf", "8/255"), ("linf", "16/255"), ("patch", 8), ("l0", 30)]
    assert losses["linf", "8/255"]["guarded"] < losses["linf", "8/255"]["bare"] / 2


@pytest.mark.slow
def test_the_verdict_says_when_the_guard_had_too_little_data(catch_policy):
    guard = vf.fit(catch_policy, Catch, steps=100)
    assert [problem.split()[1] for problem in guard.verdict["problems"]] == ["predictor", "had", "actions"]


def test_the_verdict_says_when_attacked_steps_raise_no_alarm(catch_guard):
    deaf = vf.Guard(
        replace(catch_guard.file, presets={"default": replace(catch_guard.core.preset, threshold=1e9)}),
        catch_guard.policy,
    )
    assert verdict(deaf, EnvPool(Catch), 16, catch_guard.verdict["false_alarms"])["problems"][-1].startswith(
        "Most attacked steps raise no alarm"
    )


def test_a_policy_that_divides_by_255_twice_gets_warnings(capsys):
    twice = vf.load_policy(lambda batch: CatchPolicy()(batch / 255 / 255), output="logits")
    with pytest.warns(vf.ForesightWarning, match="255 twice") as raised:
        sanity_check(twice, EnvPool(Catch), 16)
    assert ["hardly moves" in str(each.message) for each in raised] == [True, False]
    assert "no better than random" in str(raised[1].message)
    assert "and random play" in capsys.readouterr().err


@pytest.mark.slow
def test_a_shipped_predictor_is_reused_for_another_policy(pong, pong_guard):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4 * 84 * 84, 6))
    guard = vf.fit(vf.load_policy(module, output="q_values"), pong, predictor="zoo:pong", steps=100)
    assert torch.equal(guard.core.predictor.decoder.weight, pong_guard.core.predictor.decoder.weight)
    assert guard.file.presets["paper"].threshold != pong_guard.threshold


def test_a_predictor_for_another_game_is_refused(pong_policy):
    with pytest.raises(vf.ForesightError, match="made for Pong, not SpaceInvaders"):
        vf.fit(pong_policy, "SpaceInvaders", predictor="zoo:pong", steps=100)


def test_users_own_parts_run_but_cannot_be_saved(tmp_path, catch_policy):
    class LastFrame:
        history, background = 1, torch.zeros(1, 18, 22)

        def __call__(self, frames, actions):
            return frames

    preset = vf.Preset(detector=lambda context: (context.frame - context.prediction).abs().sum((1, 2, 3)))
    guard = vf.calibrate(catch_policy, Catch(), LastFrame(), steps=100, presets={"default": preset})
    assert guard.threshold == pytest.approx(4 * 200 / 255)  # the ball and the paddle each leave a pixel and take one
    with pytest.raises(vf.ForesightError, match="LastFrame cannot be saved"):
        guard.save(tmp_path / "own.guard")


def test_training_calibration_and_test_seeds_are_apart():
    recording, calibration = (
        [next(seeds_for(use, seed)) for seed in range(50)] for use in ("recording", "calibration")
    )
    assert seeds_for_testing(10**8 - 10, 10)[-1] < min(recording)
    assert max(recording) + 10**6 < min(calibration) <= max(calibration) < 2**30 - 10**6
    with pytest.raises(vf.ForesightError, match="seed"):
        seeds_for_testing(10**8, 10)


@pytest.mark.slow
def test_the_fit_command_goes_on_after_a_kill_and_overwrites_nothing(tmp_path):
    out, work = tmp_path / "pong.guard", tmp_path / "pong.guard.work"
    command = ["fit", "--policy", "zoo:pong", "--env", "Pong", "--out", out, "--steps", 200]
    kill_when((work / "predictor/checkpoint.safetensors").exists, *command)
    assert not out.exists()
    assert foresight(*command)["training"]["recording"]["steps"] == 200
    assert not work.exists()
    assert vf.Guard.load(out).threshold > 0
    with pytest.raises(vf.ForesightError, match="--force"):
        foresight(*command)


@pytest.mark.slow
def test_the_calibrate_command_stores_its_settings(tmp_path):
    settings = ["--distance", "chi2", "--temperature", 0.5, "--predicted-frames", "all", "--snap-levels", 1]
    out = tmp_path / "chi2.guard"
    sources = ["--policy", "zoo:ms_pacman", "--env", "MsPacman", "--predictor", "zoo:ms_pacman"]
    foresight("calibrate", *sources, "--out", out, "--steps", 40, *settings)
    preset = vf.Guard.load(out, preset="paper").core.preset
    assert (preset.detector.distance, preset.detector.temperature, preset.predicted_frames) == ("chi2", 0.5, "all")
    assert preset.snap_levels == 1
    assert vf.Guard.load(out).core.preset.restoration.least_levels == 14  # as its fit chose, and not the usual 18


def test_calibrating_a_guard_that_only_watches_does_not_make_it_restore(catch_policy, catch_guard_file):
    guard = vf.Guard.load(catch_guard_file, catch_policy)
    presets = {"default": replace(guard.core.preset, recovery=ActOnDelivered())}
    watching = vf.Guard(replace(guard.file, presets=presets), catch_policy)
    assert vf.calibrate(catch_policy, Catch, watching, steps=40).core.preset.only_watches
    assert not vf.calibrate(catch_policy, Catch, guard, steps=40).core.preset.only_watches
