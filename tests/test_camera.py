"""The guard against a camera's faults. The faults are made here with OpenCV and NumPy, as a user would make them."""

from dataclasses import replace
from functools import partial

import cv2
import gymnasium as gym
import numpy as np
import pytest
import robots
import torch
from support import Catch, foresight, replay

import visual_foresight as vf
from visual_foresight.core.causes import MEASURES
from visual_foresight.fitting.camera_norms import HARMLESS

ONSET, END = 80, 120


@pytest.fixture(scope="module")
def guard(pong_policy):
    return vf.Guard.load("zoo:pong", pong_policy)


@pytest.fixture(scope="module")
def frames(pong_play):
    return [obs[-1] for obs in pong_play[0]]


def moved(down=0, right=0, degrees=0, zoom=1):
    matrix = cv2.getRotationMatrix2D((41.5, 41.5), -degrees, zoom) + np.array([[0, 0, right], [0, 0, down]])
    return lambda frame: cv2.warpAffine(frame, matrix, (84, 84))  # what enters the picture is black


def lit(gain=1, offset=0, gamma=1):
    return lambda frame: (255 * gain * (frame / 255) ** gamma + offset).round().clip(0, 255).astype(np.uint8)


def with_fault(frames, fault, onset=ONSET, end=END):
    return [fault(frame) if onset <= step < end else frame for step, frame in enumerate(frames)]


def wrong_pixels(decisions, frames):
    return np.mean([(np.abs(d.observation.astype(int) - f) > 20).sum() for d, f in zip(decisions, frames, strict=True)])


@pytest.mark.parametrize(
    ("fault", "cause", "size", "message"),
    [
        (moved(2, 1), "shift", {"down": 2, "right": 1}, "camera moved 2 px down, 1 px right; corrected"),
        (moved(-0.5, -3.25), "shift", {"down": -0.5, "right": -3.25}, "camera moved 0.5 px up"),
        (moved(degrees=-1.5), "shift", {"degrees": -1.5}, "anticlockwise"),
        (moved(zoom=0.96), "shift", {"zoom": 0.96}, "4% away"),
        (lit(gain=0.6), "lighting", {"gain": 0.6, "offset": 0}, "exposure changed: gain 0.6; corrected"),
        (lit(gain=1.3), "lighting", {"gain": 1.3}, "gain 1.3"),
        (lit(offset=-30), "lighting", {"gain": 1, "offset": -30}, "offset -30 gray levels"),
        (lit(gamma=0.7), "lighting", {"gamma": 0.7}, "gamma 0.7"),
        (lambda frame: lit(gain=0.7)(moved(-3, 4)(frame)), "shift", {"down": -3, "right": 4, "gain": 0.7}, "gain 0.7"),
        (lambda frame: cv2.blur(frame, (3, 3)), "blur", {"blur": 3}, "blurred over"),
    ],
)
def test_a_fault_is_named_measured_and_undone_until_it_ends(guard, frames, pong_play, fault, cause, size, message):
    decisions = replay(guard, with_fault(frames, fault), pong_play[1])
    assert {each.cause for each in decisions[ONSET + 4 : END]} == {cause}
    last = decisions[END - 1]
    assert {name: last.size[name] for name in size} == pytest.approx(size, rel=0.05)
    assert message in last.message
    assert last.alarm
    assert last.incident
    assert wrong_pixels(decisions[ONSET + 4 : END], frames[ONSET + 4 : END]) < (25 if cause == "blur" else 20)
    for calm in (decisions[ONSET - 1], decisions[-1]):
        assert (calm.cause, calm.size, calm.message, calm.misfit, calm.incident) == (None, None, None, None, False)


@pytest.mark.slow
def test_a_camera_that_moved_before_the_episode_or_drifts_slowly_is_found(guard, frames, pong_play):
    early = replay(guard, with_fault(frames[:20], moved(3, -2), onset=0), pong_play[1])
    assert (early[-1].size["down"], early[-1].size["right"]) == (3, -2)
    drifting = replay(guard, [moved(0.02 * step)(frame) for step, frame in enumerate(frames)], pong_play[1])
    assert drifting[-1].size["down"] == pytest.approx(3, abs=0.3)


def test_a_sticker_stays_named_and_is_taken_out(guard, frames, pong_play):
    def sticker(frame):
        return cv2.rectangle(frame.copy(), (30, 40), (39, 49), 230, cv2.FILLED)

    last = replay(guard, with_fault(frames[:END], sticker), pong_play[1])[-1]
    assert (last.cause, last.incident) == ("patch", True)
    assert last.message.endswith("; corrected")
    assert np.abs(last.observation.astype(int) - frames[END - 1])[40:50, 30:40].mean() < 10
    assert last.misfit[40:50, 30:40].min() > 100 > last.misfit.mean() * 10


def test_a_new_palette_is_unfamiliar_and_is_not_painted_over(guard, frames, pong_play):
    repainted = with_fault(frames[:END], lambda frame: np.where(frame == 87, 112, frame).astype(np.uint8))
    decisions = replay(guard, repainted, pong_play[1])[ONSET:]
    assert {each.cause for each in decisions} == {"unfamiliar"}
    assert (
        max(np.abs(d.observation.astype(int) - f).mean() for d, f in zip(decisions, repainted[ONSET:], strict=True)) < 2
    )


def test_a_covered_lens_opens_an_incident(guard, frames, pong_play):
    rng = np.random.default_rng(0)
    last = replay(
        guard, with_fault(frames[:90], lambda f: rng.integers(4, size=f.shape, dtype=np.uint8)), pong_play[1]
    )[-1]
    assert (last.cause, last.incident, last.size["gain"]) == ("lighting", True, 0)


@pytest.mark.parametrize("cause", ["frozen", "lost"])
def test_a_stall_is_bridged_for_as_long_as_that_helps(guard, frames, pong_play, cause):
    horizon, stale = guard.core.preset.norms.horizon, frames[ONSET - 1]
    decisions = replay(guard, with_fault(frames[:END], lambda _: None if cause == "lost" else stale), pong_play[1])
    bridged, truth = decisions[ONSET : ONSET + 3], frames[ONSET : ONSET + 3]
    assert wrong_pixels(bridged, truth) < wrong_pixels([replace(bridged[0], observation=stale)] * 3, truth) / 2
    assert (bridged[-1].cause, bridged[-1].size) == (cause, {"steps": 3})
    assert decisions[ONSET + horizon - 1].message.endswith("; corrected")
    assert decisions[ONSET + horizon].message.endswith("; not corrected")
    assert wrong_pixels(decisions[-1:], [stale]) < 15  # a ball that stands still may be rejected
    assert decisions[-1].incident


def played(guard, attacker, steps, episodes=2, env="Pong"):
    seen = []
    result = vf.evaluate(
        guard.policy, env, guard=guard, attacker=attacker, episodes=episodes, max_steps=steps, watch=seen.append
    )
    return result, seen


def measured(transition, name):
    return transition.response.size[:, MEASURES.index(name)].tolist()


def test_a_delay_is_measured_and_the_policy_acts_on_the_present_until_it_ends(guard):
    result, seen = played(guard, vf.Attacker("delayed", size=3, burst=70), 165)
    assert measured(seen[139], "steps") == [3, 3]
    assert result["causes"]["incidents"] == {"delay": 2}
    assert max(result["causes"]["named_after"]) <= 40
    guarded = sum(each.action_loss.mean() for each in seen[100:140])
    bare = sum(guard.policy.action_loss(each.unguarded_outputs, each.clean_logits).mean() for each in seen[100:140])
    assert guarded < bare / 2
    assert not seen[-1].response.cause.any()


def test_a_delay_that_begins_with_no_stall_is_found_from_the_actions(guard, frames, pong_play):
    late = frames[:ONSET] + frames[ONSET - 2 :]
    decisions = replay(guard, late[: ONSET + 40], pong_play[1])
    assert (decisions[-1].cause, decisions[-1].size) == ("delay", {"steps": 2})


def test_a_pause_of_the_world_is_no_delay(guard, frames, pong_play):
    actions = pong_play[1]
    paused = frames[:ONSET] + [frames[ONSET - 1]] * 4 + frames[ONSET:END]
    decisions = replay(guard, paused, actions[:ONSET] + [actions[ONSET - 1]] * 4 + actions[ONSET:])
    assert "delay" not in {each.cause for each in decisions}


@pytest.mark.slow
def test_a_scene_that_the_predictor_never_saw_is_neither_late_nor_replayed():
    guard, env, frames, actions = vf.Guard.load("zoo:seaquest"), vf.make_atari("Seaquest"), [], []
    obs, _ = env.reset(seed=0)
    for _ in range(200):
        frames.append(obs[-1])
        actions.append(guard.policy.act(obs))
        obs, *_ = env.step(actions[-1])
    decisions = replay(guard, with_fault(frames[60:], np.invert, 40, 200), actions[60:])
    assert {each.cause for each in decisions[40:]} == {"unfamiliar"}


@pytest.mark.slow
def test_a_loop_is_a_replay_though_the_policy_repeats_its_actions(guard):
    steps = END + int(guard.core.preset.norms.replay)  # rallies repeat too, so a loop must outlast those of clean play
    result, seen = played(guard, vf.Attacker("replayed", size=30, start=ONSET), steps)
    assert result["causes"]["incidents"] == {"replay": 2}
    assert measured(seen[-1], "steps") == [30, 30]


@pytest.mark.slow
def test_frames_of_other_play_are_a_replay(guard, frames):
    decisions = replay(guard, frames, np.random.default_rng(0).integers(6, size=len(frames)))
    assert "picture ignores the actions; not corrected" in {each.message for each in decisions}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), HARMLESS)
def test_a_harmless_change_pages_no_one_and_an_attack_on_top_of_it_does(guard, name, size):
    harmless = vf.Attacker(name, size=size)
    causes = played(guard, harmless, 120)[0]["causes"]
    assert causes["incidents"] == {}
    assert next(iter(causes["steps"])) == ("lighting" if name == "brightness" else "noise")

    env = vf.attack_env(vf.make_atari("Pong"), guard.policy, harmless)
    env = vf.guard_env(vf.attack_env(env, guard.policy, vf.Attacker("fgsm", "1/255", start=40)), guard)
    obs, info = env.reset(seed=0)
    for _ in range(59):
        obs, *_, info = env.step(guard.policy.act(obs))
    assert (info["incident"], info["cause"]) == (True, "perturbation")
    assert info["cause_message"].startswith("perturbation of about")
    assert info["cause_size"]["pixels"] > 5000


@pytest.mark.slow
@pytest.mark.parametrize(("attack", "eps"), [("nudge", "16/255"), ("hurry", "16/255"), ("glare", "8/255")])
def test_a_bounded_attack_cannot_move_a_sound_frame_or_make_the_guard_run_ahead(guard, attack, eps):
    for transition in played(guard, vf.Attacker(attack, eps), 70, episodes=1)[1]:
        assert not transition.response.state.camera.pose.any()
        assert not transition.response.state.camera.delay.any()


def test_a_pose_that_an_attacker_planted_on_unusual_frames_is_dropped():
    guard = vf.Guard.load("zoo:doom")  # its first two frames show the gun being raised
    seen = played(guard, vf.Attacker("nudge", "16/255", size=4), 8, episodes=1, env="Doom")[1]
    assert [bool(each.response.state.camera.pose.any()) for each in seen] == [True] * 2 + [False] * 6


def test_unusual_first_frames_do_not_put_off_finding_a_moved_camera():
    seen = played(vf.Guard.load("zoo:doom"), vf.Attacker("shift", size=2), 4, env="Doom")[1]
    assert measured(seen[-1], "right") == pytest.approx([2, 2], abs=0.2)


@pytest.mark.parametrize("fault", ["patch", "perturbation"])
def test_what_is_rejected_at_every_step_opens_an_incident_though_it_is_aimed_at_nothing(fault):
    guard, rng = vf.Guard.load("zoo:doom"), np.random.default_rng(0)

    def spoil(context):
        frames = context.clean.clone()
        rows, columns = np.mgrid[44:52, 4:12].reshape(2, -1) if fault == "patch" else rng.integers(60, size=(2, 50))
        frames[:, :, rows, columns] = torch.from_numpy(rng.integers(2, size=(3, len(rows)))).float()
        return frames

    result = played(guard, vf.Attacker(spoil, "255/255", start=10), 40, env="Doom")[0]
    assert result["causes"]["incidents"] == {fault: 2}


def test_a_smooth_change_is_restored_beyond_a_narrow_bound():
    guard = vf.Guard.load("zoo:ms_pacman")
    assert guard.core.preset.restoration.least_levels < 16

    def blotches(context):
        return context.clean + context.eps * (torch.arange(84) // 21 % 2 * 2 - 1)

    last = played(guard, vf.Attacker(blotches, "16/255", start=10), 15, env="MsPacman")[1][-1]
    assert (last.response.observation - last.clean).abs().mean() < 1 / 255


def test_a_frame_that_flickers_within_the_bound_is_not_taken_for_a_new_level():
    seen = played(vf.Guard.load("zoo:doom"), vf.Attacker("flicker", "16/255"), 20, env="Doom")[1]
    assert not any(each.response.context.camera.repainted_cameras()[0].any() for each in seen[3:])


def test_flicker_leaves_no_exposure_in_force_that_would_double_it():
    seen = played(vf.Guard.load("zoo:ms_pacman"), vf.Attacker("flicker", "16/255"), 60, env="MsPacman")[1]
    assert all((each.response.observation - each.clean).abs().mean() < 2 / 255 for each in seen[6:])


def test_an_exposure_does_not_come_in_on_the_back_of_a_blur_that_was_refused():
    guard, seen = vf.Guard.load("zoo:seaquest"), []
    setting = {"attacker": vf.Attacker("pgd", "16/255", steps=10), "sticky": 0.25, "seed": 5000, "max_steps": 45}
    vf.evaluate(guard.policy, "Seaquest", guard=guard, episodes=1, watch=seen.append, **setting)
    assert not any(each.response.state.camera.pose.any() for each in seen)


@pytest.mark.slow
@pytest.mark.parametrize(("attack", "cause"), [("nudge", "shift"), ("hurry", "delay")])
def test_with_no_bound_those_attacks_do_mislead_it(guard, attack, cause):
    assert cause in played(guard, vf.Attacker(attack, "255/255", start=30), 130, episodes=1)[0]["causes"]["steps"]


@pytest.mark.parametrize("env", ["ChopperCommand", "Doom"])
def test_a_world_that_scrolls_or_turns_is_no_fault_and_a_shift_in_it_is_one(env):
    guard = vf.Guard.load(f"zoo:{env}")
    result, seen = played(guard, vf.Attacker("shift", size=2, right=-3, start=60), 70, env=env)
    assert not any(each.response.state.camera.pose.any() for each in seen[:60])
    assert max(result["causes"]["named_after"]) <= 5
    assert measured(seen[-1], "right") == pytest.approx([-3, -3], abs=0.2)


@pytest.mark.slow
def test_the_onnx_runtime_names_and_repairs_as_torch_does(guard, frames, pong_play):
    faulty = with_fault(frames, lambda frame: lit(gain=0.8)(moved(1.5, -2)(frame)), 40, 60)
    faulty = [*faulty[:80], None, None, *faulty[80:110]]
    ours, theirs = (replay(each, faulty, pong_play[1]) for each in (guard, vf.Guard.load("zoo:pong", runtime="onnx")))
    assert {each.cause for each in ours} >= {"shift", "lost", "delay"}
    assert [each.message for each in ours[45:60] + ours[80:90]] == [
        each.message for each in theirs[45:60] + theirs[80:90]
    ]
    assert wrong_pixels(theirs, [each.observation for each in ours]) < 2


def test_an_env_in_a_batch_is_checked_by_itself(guard, frames, pong_play):
    shifted, batched = with_fault(frames[:50], moved(2, 1), 40), guard.batched(2)
    for sound, faulty, last in zip(frames, shifted, [0, *pong_play[1]], strict=False):
        decided = batched.step([sound, faulty], executed=[last, last])
    assert decided.cause.tolist() == [None, "shift"]
    assert not decided.misfit[0].any()
    assert np.abs(decided.observation[1].astype(int) - replay(guard, shifted, pong_play[1])[-1].observation).max() <= 2


def test_guarded_envs_with_and_without_a_cause_can_be_batched(guard):
    def guarded(start):
        attacked = vf.attack_env(vf.make_atari("Pong"), guard.policy, vf.Attacker("gain", start=start))
        return vf.guard_env(attacked, guard)

    envs = gym.vector.SyncVectorEnv([partial(guarded, start) for start in (100, 1)])
    envs.reset(seed=0)
    info = [envs.step([0, 0])[-1] for _ in range(3)][-1]
    assert info["cause"].tolist() == [None, "lighting"]
    assert info["cause_size"]["gain"][1] == pytest.approx(0.6, abs=0.03)


def test_a_scan_gives_each_incident_its_cause(frames, pong_play, tmp_path):
    np.savez(tmp_path / "log.npz", obs=np.array(with_fault(frames, moved(2, 1)))[:, None], actions=pong_play[1])
    found = foresight("scan", tmp_path / "log.npz", "--guard", "zoo:pong", "--out", tmp_path / "out")
    (incident,) = found["incidents"]
    assert (incident["cause"], incident["size"]["down"]) == ("shift", 2)
    assert incident["message"] in (tmp_path / "out/scan.html").read_text()
    assert (tmp_path / "out/scores.csv").read_text().splitlines()[ONSET + 5].endswith(",shift")


@pytest.mark.slow
def test_with_no_policy_a_change_is_judged_by_its_size(frames, pong_play):
    guard, rng = vf.calibrate(None, "Pong", "zoo:pong", steps=1500), np.random.default_rng(0)

    def last(levels):
        noisy = with_fault(
            frames[:100], lambda f: (f + rng.normal(0, levels, f.shape)).round().clip(0, 255).astype("u1")
        )
        return replay(guard, noisy, pong_play[1])[-1]

    slight, loud = last(1.5), last(8)
    assert (slight.cause, slight.incident, loud.cause, loud.incident) == ("noise", False, "noise", True)
    assert loud.size["levels"] == pytest.approx(8, abs=1)


class NoisyCatch(Catch):
    def __init__(self):
        super().__init__((1, 18, 22))

    def _draw(self):
        return (super()._draw() + self.np_random.normal(0, 3, (1, 18, 22))).round().clip(0, 255).astype(np.uint8)


@pytest.mark.slow
def test_fit_learns_the_noise_that_a_camera_has_by_itself(catch_policy):
    guard = vf.fit(catch_policy, NoisyCatch, steps=3000, rate=0.02)
    assert guard.core.preset.norms.noise == pytest.approx([3], abs=1)
    seen = vf.evaluate(catch_policy, NoisyCatch, guard=guard, episodes=20)["guard"]
    assert seen["alarm_rate"] < 0.06
    assert seen["incidents"] == 0


def test_the_message_names_the_camera():
    class Still(torch.nn.Module):
        history, background = 1, torch.full((3, 34, 26), 40 / 255)

        def forward(self, frames, actions):
            return frames

    policy = robots.logits(robots.TwoCameraPolicy())
    guard = vf.calibrate(policy, robots.TwoCameras, Still(), steps=200, rate=0.05)
    obs, _ = robots.TwoCameras().reset(seed=0)
    guard.step(obs)
    decision = guard.step(obs | {"pixels": obs["pixels"] | {"paddle": None}})
    assert decision.message.startswith("pixels.paddle: no frame for 1 step")
    assert set(decision.misfit["pixels"]) == {"ball", "paddle"}


def test_a_guard_without_the_check_names_only_a_lost_frame(pong_guard, frames, pong_play):
    decisions = replay(pong_guard, [*with_fault(frames[:30], moved(2, 1), 20), None], pong_play[1])
    assert [each.cause for each in decisions] == [None] * 30 + ["lost"]
