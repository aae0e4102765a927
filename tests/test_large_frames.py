"""Frames of up to 640x480."""

from functools import partial

import numpy as np
import pytest
from robots import Large, large_policy, played

import visual_foresight as vf
from visual_foresight.core.progress import Budget
from visual_foresight.defences.foresight.presets import presets_without_policy
from visual_foresight.evaluation.record import record
from visual_foresight.fitting.predictor import train_predictor
from visual_foresight.logs.recording import Recording
from visual_foresight.predictors.stored import load_predictor

JUST_LARGE = partial(Large, 162, 176)


@pytest.mark.slow
def test_a_guard_learns_from_reduced_frames_and_hands_back_the_callers_size(tmp_path):
    policy, rng = large_policy(), np.random.default_rng(0)
    vf.fit(policy, JUST_LARGE, steps=600, rate=0.02, work=tmp_path / "work").save(tmp_path / "a.guard")
    assert Recording.open(tmp_path / "work/recording").frames.shape == (600, 3, 81, 88)
    guard, errors = vf.Guard.load(tmp_path / "a.guard", policy), []

    def act(obs):
        decision = guard.step((obs + rng.choice([-5, 5], obs.shape)).astype(np.uint8))
        assert decision.observation.shape == decision.prediction.shape == obs.shape
        errors.append(np.abs(decision.observation.astype(int) - obs).mean())
        return decision.action

    assert played(JUST_LARGE(), act, 0)[2] == played(JUST_LARGE(), policy.act, 0)[2]
    assert np.mean(errors) < 0.5  # so the texture, which a reduced frame cannot hold, is kept


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_a_full_size_recording_makes_a_guard_for_640x480(tmp_path, runtime):
    env = partial(Large, 480, 640, length=6)
    recording = record(large_policy(), env, tmp_path / "frames", Budget(12))
    assert recording.frames.shape == (12, 3, 480, 640)
    predictor = train_predictor(recording, tmp_path / "run", Budget(1))["predictor"]
    unchecked = presets_without_policy(load_predictor(predictor)[0])  # the check for harm takes 700 of these frames
    vf.calibrate(None, env, predictor, steps=4, presets=unchecked).save(tmp_path / "a.guard")
    guard, obs = vf.Guard.load(tmp_path / "a.guard", runtime=runtime), env().reset(seed=0)[0]
    assert guard.file.predictor.small.background.shape == (3, 96, 128)
    guard.step(obs)
    assert np.mean(guard.step(None, executed=1).observation == obs) > 0.9


def test_an_attacker_keeps_only_the_frames_that_it_needs():
    kept = []

    def note(step):
        kept.append(len(step.episodes[0].attack_state.seen))
        episodes.add(step.episodes[0])

    for attacker, most in ((vf.Attacker("noise"), 1), (vf.Attacker("delayed", size=4), 4)):
        episodes = set()
        vf.evaluate(large_policy(), JUST_LARGE(length=8), attacker=attacker, episodes=2, watch=note)
        assert max(kept) == most
        assert not any(each.planes.size or each.attack_state.seen for each in episodes)
