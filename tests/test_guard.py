import dataclasses

import numpy as np
import pytest
import torch
from support import Catch, CatchPolicy, replay

import visual_foresight as vf
from visual_foresight.defences.foresight.detectors import DISTANCES
from visual_foresight.defences.foresight.incidents import SummedEvidence
from visual_foresight.evaluation.rollout import rollout


def changed(guard, **settings):
    preset = dataclasses.replace(guard.core.preset, **settings)
    return vf.Guard(dataclasses.replace(guard.file, presets={"default": preset}), guard.policy)


@pytest.mark.parametrize(("surface", "eps"), [("sensor", "8/255"), ("stack", 0.02)])
@pytest.mark.parametrize("preset", ["paper", "default"])
def test_no_leak_the_delivered_frames_alone_give_the_same_decisions(pong, pong_policy, preset, surface, eps):
    attacker = vf.Attacker("pgd", eps, ratio=0.5, surface=surface, steps=1, aware=surface == "sensor")
    guard, fresh = (vf.Guard.load("zoo:pong", pong_policy, preset=preset) for _ in range(2))
    transitions = list(rollout(pong, pong_policy, [0], defence=guard.core, attacker=attacker, max_steps=120))
    for transition in transitions:
        decision, verdict = fresh.step(transition.delivered[0].numpy()), transition.response.output
        assert (decision.action, decision.alarm, decision.incident) == (verdict.action, verdict.alarm, verdict.incident)
        assert decision.score == verdict.score
        assert np.array_equal(decision.prediction, verdict.prediction[0, 0])
    assert 0 < sum(bool(transition.response.alarm) for transition in transitions) < len(transitions)


def test_the_score_and_the_recovery_are_the_papers(pong_policy, pong_guard, pong_play):
    observations, actions = pong_play
    scores = [decision.score for decision in replay(pong_guard, observations, actions)]
    guard = changed(pong_guard, threshold=float(np.sort(scores)[100]))
    decisions = replay(guard, observations, actions)
    assert sum(decision.alarm for decision in decisions) == 49  # a score equal to the threshold is no alarm

    def distribution(stack):
        return (pong_policy(torch.from_numpy(stack)[None] / 255) / guard.core.preset.detector.temperature).softmax(1)

    for obs, decision in zip(observations, decisions, strict=True):
        predicted = np.concatenate([obs[:3], decision.prediction[None]])
        assert decision.score == pytest.approx(
            float((distribution(obs) - distribution(predicted)).abs().sum()), abs=1e-5
        )
        assert np.array_equal(decision.observation, predicted if decision.alarm else obs)
        assert decision.action == pong_policy.act(decision.observation) == decision.outputs.argmax()


def test_the_papers_preset_does_not_carry_an_attack_into_its_prediction(pong_guard, pong_play):
    observations, actions = pong_play
    noise = np.random.default_rng(0).choice([-2, 2], np.shape(observations))
    attacked = (observations + noise).clip(0, 255).astype(np.uint8)

    def share_moved(guard):
        clean, noisy = (
            [each.prediction for each in replay(guard, given, actions)] for given in (observations, attacked)
        )
        return np.mean(np.array(clean[1:]) != np.array(noisy[1:]))

    assert share_moved(pong_guard) < 0.03
    assert share_moved(changed(pong_guard, snap_levels=0)) > 0.3


def test_the_four_prediction_variant_stacks_its_last_four_predictions(pong_guard, pong_play):
    decisions = replay(changed(pong_guard, predicted_frames="all", threshold=-1.0), *pong_play)
    for step in (3, 60, 149):
        assert np.array_equal(decisions[step].observation, [d.prediction for d in decisions[step - 3 : step + 1]])


def test_older_planes_of_a_delivered_stack_are_not_trusted_on_an_alarm(pong_guard, pong_play):
    observations, actions = pong_play
    guard = changed(pong_guard, threshold=0.5)
    replay(guard, observations[:60], actions)
    forged = np.concatenate([255 - observations[60][:3], observations[60][3:]])
    decision = guard.step(forged, executed=actions[59])
    assert decision.alarm
    assert np.array_equal(decision.observation[:3], observations[60][:3])


@pytest.mark.parametrize(
    ("name", "distance"), [("l1", 0.6), ("chi2", (0.09 / 1.3 + 0.09 / 0.7) / 2), ("intersection", 0.3)]
)
def test_distances(name, distance):
    p, q = torch.tensor([[0.5, 0.5, 0]]), torch.tensor([[0.8, 0.2, 0]])
    assert float(DISTANCES[name](p, q)) == pytest.approx(distance)
    assert DISTANCES[name](p, p) == 0


def test_the_prediction_follows_the_executed_action(pong_guard, pong_play):
    observations, actions = pong_play

    def paddle_row(executed):
        replay(pong_guard, observations[:100], actions)
        paddle = pong_guard.step(observations[100], executed=executed).prediction[14:77, 73:76].mean(1) - 87
        return paddle @ np.arange(len(paddle)) / paddle.sum()

    up, down = 2, 3
    assert paddle_row(up) < paddle_row(down) - 0.5


def test_monitor_raises_alarms_but_changes_no_action(pong_policy, pong_play):
    guard, rng = vf.Guard.load("zoo:pong", pong_policy, monitor=True), np.random.default_rng(0)
    noisy = [obs ^ rng.integers(64, size=obs.shape, dtype=np.uint8) for obs in pong_play[0][:40]]
    decisions = [guard.step(obs) for obs in noisy]
    assert any(decision.alarm for decision in decisions)
    assert [decision.action for decision in decisions] == [pong_policy.act(obs) for obs in noisy]


def test_batched_equals_single(pong_guard, pong_play):
    observations, actions = pong_play
    batched = pong_guard.batched(2)
    rows = [
        batched.step(
            np.stack([observations[t], observations[t % 20]]),
            first=[False, t == 20],
            executed=[actions[t - 1], actions[(t - 1) % 20]],
        )
        for t in range(40)
    ]
    single = replay(pong_guard, observations[:40], actions)
    for t, row in enumerate(rows):
        assert row.action.tolist() == [single[t].action, single[t % 20].action]
        assert row.score == pytest.approx([single[t].score, single[t % 20].score], abs=1e-4)
        assert row.observation.shape == (2, 4, 84, 84)


def with_one_pixel(value):
    def spoil(obs):
        floats = obs / 255
        floats[-1, 40, 40] = value
        return floats

    return spoil


@pytest.mark.parametrize("spoil", [lambda obs: None, *map(with_one_pixel, [np.nan, np.inf, -0.1, 7])])
@pytest.mark.parametrize("step", [0, 50])
def test_a_lost_or_broken_frame_alarms_and_does_not_poison_the_history(pong_guard, pong_play, spoil, step):
    observations, actions = pong_play
    decisions = replay(
        pong_guard, [*observations[:step], spoil(observations[step]), *observations[step + 1 : 60]], actions
    )
    broken = decisions[step]
    assert broken.alarm
    assert broken.score == np.inf
    assert 0 <= broken.action < 6
    assert np.array_equal(broken.observation[-1], broken.prediction)
    assert all(np.isfinite(decision.score) for decision in decisions[step + 1 :])
    assert decisions[-1].score == replay(pong_guard, observations[:60], actions)[-1].score


def test_a_forgotten_reset_is_survived(pong_guard, pong_play):
    observations, actions = pong_play
    forgetful = replay(pong_guard, [*observations[:100], *observations[:9]], [*actions[:100], *actions[:9]])[-1]
    assert forgetful.score == replay(pong_guard, observations[:9], actions)[-1].score


def test_a_nan_score_is_an_alarm(pong_guard, pong_play):
    guard = changed(pong_guard, detector=lambda context: torch.full((1,), torch.nan))
    assert guard.step(pong_play[0][0]).alarm


def test_floats_and_bytes_give_the_same_decisions(pong_guard, pong_play):
    observations, actions = pong_play
    from_bytes = replay(pong_guard, observations[:30], actions)[-1]
    from_floats = replay(pong_guard, [obs.astype(np.float32) / 255 for obs in observations[:30]], actions)[-1]
    assert from_floats.score == from_bytes.score
    assert (from_bytes.observation.dtype, from_floats.observation.dtype) == (np.uint8, np.float32)


def test_zero_padding_at_a_games_start_is_no_alarm(catch_policy, catch_guard_file):
    obs, _ = Catch().reset(seed=0)
    decision = changed(vf.Guard.load(catch_guard_file, catch_policy, preset="paper"), threshold=-1.0).step(obs)
    assert decision.score == 0
    assert np.array_equal(decision.observation, obs)


@pytest.mark.parametrize(
    ("scores", "wanted"),
    [
        ("X.....XXXXX.........", "..........IIII......"),
        ("xxxxxxxxxxxxxxxxxxxx", ".................III"),
        ("X.X....X.X....X.X...", "...................."),
    ],
)
def test_incidents_follow_the_summed_scores(scores, wanted):
    level, incident, seen = torch.zeros(1), torch.tensor([False]), ""
    for mark in scores:  # a lost frame, a score just under the threshold of 2, or a low one
        score = torch.tensor([{"X": torch.inf, "x": 1.9, ".": 0.1}[mark]])
        level, incident = SummedEvidence()(level, incident, score, 2.0)
        seen += "I" if incident else "."
    assert seen == wanted


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda guard, obs: guard.step(obs[1:]), r"shape \(4, 84, 84\), got \(3, 84, 84\)"),
        (lambda guard, obs: guard.step(obs.astype(float)), "Divide by 255"),
        (lambda guard, obs: guard.step(obs, executed=6), "actions 0 to 5"),
        (lambda guard, obs: guard.batched(3).step(obs[None]), "3 envs, got 1"),
        (lambda guard, obs: guard.batched(1).step(obs[None], first=[True, True]), "first must be"),
        (lambda guard, obs: vf.Guard.load("zoo:pong", preset="papre"), "Did you mean paper"),
        (lambda guard, obs: vf.Guard.load("zoo:pnog"), "Shipped: .*zoo:pong"),
    ],
)
def test_misuse_is_named(pong_guard, pong_play, call, cause):
    with pytest.raises(vf.ForesightError, match=cause):
        call(pong_guard, pong_play[0][0])


def test_a_saved_guard_decides_the_same_and_finds_its_zoo_policy(tmp_path, pong_guard, pong_play):
    observations, actions = pong_play
    pong_guard.save(tmp_path / "copy.guard")
    loaded = vf.Guard.load(tmp_path / "copy.guard", preset="paper")
    assert loaded.threshold == pong_guard.threshold
    scores = [[d.score for d in replay(guard, observations[:30], actions)] for guard in (loaded, pong_guard)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)


def test_a_guard_knows_its_policy(catch_guard_file):
    assert vf.Guard.load(catch_guard_file, vf.load_policy(CatchPolicy(gain=1.001), output="logits")).threshold > 0
    with pytest.raises(vf.ForesightError, match=r"another policy.*fit --predictor"):
        vf.Guard.load(catch_guard_file, vf.load_policy(CatchPolicy(gain=1.2), output="logits"))
    with pytest.raises(vf.ForesightError, match=r"needs its policy \(CatchPolicy\)"):
        vf.Guard.load(catch_guard_file)
    with pytest.raises(vf.ForesightError, match=r"shape \(4, 84, 84\).*the guard has \(2, 18, 22\)"):
        vf.Guard.load(catch_guard_file, "zoo:pong")


@pytest.mark.parametrize("stray", [-1e-4, 1.001, -0.05])
def test_a_monitor_changes_no_action_whatever_the_pixels(stray, pong_policy, pong_play):
    observations = [obs / np.float32(255) for obs in pong_play[0][:60]]
    for obs in observations[20:]:
        obs[:, 0, 0] = stray
    decisions = replay(vf.Guard.load("zoo:pong", pong_policy, monitor=True), observations, pong_play[1])
    assert [each.action for each in decisions] == [pong_policy.act(obs) for obs in observations]


@pytest.mark.parametrize(("stray", "pixel"), [(-1e-4, 0), (1.001, 1)])
def test_rounding_past_the_range_counts_as_the_pixel_it_is(stray, pixel, pong_policy, pong_play):
    def scores(corner):
        observations = [obs / np.float32(255) for obs in pong_play[0][:10]]
        for obs in observations:
            obs[:, 0, 0] = corner
        return [each.score for each in replay(vf.Guard.load("zoo:pong", pong_policy), observations, pong_play[1])]

    assert scores(stray) == scores(pixel)


def test_a_step_takes_its_channels_on_either_side(pong_guard, pong_play):
    first = replay(pong_guard, pong_play[0][:8], pong_play[1])
    last = replay(pong_guard, [obs.transpose(1, 2, 0) for obs in pong_play[0][:8]], pong_play[1])
    assert [each.score for each in last] == [each.score for each in first]
    assert np.array_equal(last[-1].observation, first[-1].observation.transpose(1, 2, 0))


@pytest.mark.parametrize(
    "part",
    [{"restoration": lambda context: context.frame * 0}, {"recovery": lambda context, alarm: context.delivered * 0}],
    ids=["restoration", "recovery"],
)
def test_the_policy_sees_what_a_users_own_part_gives(part, pong, pong_policy, pong_play):
    guard = vf.calibrate(pong_policy, pong, "zoo:pong", steps=10, presets={"default": vf.Preset(**part)})
    decision = guard.step(pong_play[0][0])
    assert not decision.observation.any()
    assert decision.action == pong_policy.act(decision.observation)
    with pytest.raises(vf.ForesightError, match=r"takes \(context, alarm\)"):
        vf.Preset(recovery=lambda context: context.delivered)
