"""Dict observations, float images, and single frames."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from robots import TwoCameraPolicy, TwoCameras, logits, played
from support import Catch, CatchPolicy

import visual_foresight as vf
from visual_foresight.defences.foresight.snapping import SnapToForesight
from visual_foresight.export.onnx_file import export

CAMERAS = ("ball", "paddle")


@pytest.fixture(scope="module")
def policy():
    return logits(TwoCameraPolicy())


@pytest.fixture(scope="module")
def guard(policy, tmp_path_factory):
    path = tmp_path_factory.mktemp("guards") / "two.guard"
    vf.fit(policy, TwoCameras, steps=3000, rate=0.02).save(path)
    return vf.Guard.load(path, policy)


def levels(image):
    return image.astype(float) * (1 if image.dtype == np.uint8 else 255)


def test_the_policy_gets_every_entry(policy):
    assert vf.evaluate(policy, TwoCameras)["mean_return"] == 1
    assert [played(TwoCameras(), policy.act, seed)[2] for seed in range(4)] == [1] * 4


@pytest.mark.slow
def test_an_observation_comes_back_as_it_was_given(guard):
    guard.reset()
    obs = TwoCameras().reset(seed=0)[0] | {"note": "unknown to the guard"}
    decision = guard.step(obs)
    assert list(decision.observation) == list(obs)
    assert decision.observation["note"] == obs["note"]
    assert decision.observation["lives"] == 3
    assert np.array_equal(decision.observation["wiring"], obs["wiring"])
    for name in CAMERAS:
        given, returned = obs["pixels"][name], decision.observation["pixels"][name]
        assert (returned.shape, returned.dtype) == (given.shape, given.dtype)
        assert (np.abs(levels(returned) - levels(given)) <= 10).mean() > 0.98  # a few pixels may be rejected
    assert {name: each.shape for name, each in decision.prediction["pixels"].items()} == {
        "ball": (18, 22, 3),
        "paddle": (16, 26),
    }


@pytest.mark.slow
@pytest.mark.parametrize("attacked", [None, *CAMERAS])
def test_each_camera_is_attacked_and_guarded(policy, guard, attacked):
    attacker = vf.Attacker("fgsm", "4/255", objective="worst", camera=attacked and f"pixels.{attacked}")
    assert vf.evaluate(policy, TwoCameras, attacker=attacker)["mean_return"] <= 0.3
    guarded = vf.evaluate(policy, TwoCameras, guard=guard, attacker=attacker)
    assert guarded["mean_return"] >= 0.8
    assert guarded["guard"]["alarm_rate"] > 0.8

    clean, delivered = (
        each.reset(seed=0)[0]
        for each in (TwoCameras(), vf.attack_env(TwoCameras(), policy, attacker, layout="rgb-last"))
    )
    for name in CAMERAS:
        change = np.abs(levels(delivered["pixels"][name]) - levels(clean["pixels"][name])).max()
        assert change == pytest.approx(4 * (attacked in (None, name)), abs=1e-3)
    assert np.array_equal(delivered["wiring"], clean["wiring"])


def test_an_unknown_camera_is_named(policy):
    with pytest.raises(vf.ForesightError, match=r"pixels\.ball"):
        vf.evaluate(policy, TwoCameras, attacker=vf.Attacker("noise", camera="bal"))


@pytest.mark.slow
@pytest.mark.parametrize("name", CAMERAS)
def test_one_frozen_camera_opens_an_incident(policy, guard, name):
    frozen = vf.Attacker("frozen", camera=f"pixels.{name}")
    assert vf.evaluate(policy, TwoCameras, guard=guard, attacker=frozen, episodes=3)["guard"]["incidents"] == 3


@pytest.mark.slow
def test_a_lost_camera_does_not_blind_the_other(guard):
    first, other = (TwoCameras().reset(seed=seed)[0] for seed in (0, 1))
    assert not np.array_equal(first["pixels"]["ball"], other["pixels"]["ball"])
    partly_lost = other | {"pixels": {"ball": other["pixels"]["ball"], "paddle": None}}

    def after_first(guard, obs):
        guard.reset()
        guard.step(first)
        return guard.step(obs)

    # The ball jumps, which some fitted weights reject or take for a moved camera. A plain snap follows it.
    snapping = replace(guard.core.preset, restoration=SnapToForesight(), norms=None)
    snapped = after_first(vf.Guard(replace(guard.file, presets={"default": snapping}), guard.policy), partly_lost)
    assert np.abs(levels(snapped.observation["pixels"]["ball"]) - other["pixels"]["ball"]).max() <= 34
    whole, decision = (after_first(guard, obs) for obs in (other, partly_lost))
    assert decision.score == snapped.score == np.inf
    assert np.abs(levels(decision.observation["pixels"]["ball"]) - whole.observation["pixels"]["ball"]).max() <= 34
    assert decision.observation["pixels"]["paddle"].shape == (1, 16, 26)
    lost = guard.step(None)
    assert lost.alarm
    assert np.array_equal(lost.observation["wiring"], other["wiring"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda obs: obs["pixels"]["ball"], r"entry pixels\.ball, got a ndarray"),
        (lambda obs: {"pixels": obs["pixels"], "lives": 3}, "entry wiring, got only pixels, lives"),
        (lambda obs: obs | {"wiring": np.zeros(2)}, r"wiring must be numbers of shape \(1,\)"),
    ],
)
def test_a_wrong_entry_is_named(guard, change, cause):
    with pytest.raises(vf.ForesightError, match=cause):
        guard.step(change(TwoCameras().reset(seed=0)[0]))


@pytest.mark.slow
def test_a_vector_env_is_wrapped(policy, guard):
    envs = gym.vector.SyncVectorEnv([TwoCameras] * 2)
    envs = vf.guard_env(vf.attack_env(envs, policy, vf.Attacker("noise", "6/255"), guard=guard), guard)
    obs, _ = envs.reset(seed=0)
    for _ in range(20):
        obs, *_, info = envs.step(np.array([1, 1]))
        assert envs.observation_space.contains(obs)
    assert info["alarm"].all()
    assert np.mean(obs["pixels"]["ball"] == 40) > 0.95


@pytest.mark.slow
def test_an_export_and_the_onnx_runtime_take_each_entry(policy, guard, tmp_path):
    export(guard, tmp_path / "a.onnx")
    session, fast = onnxruntime.InferenceSession(tmp_path / "a.onnx"), vf.Guard(guard.file, policy, runtime="onnx")
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": bool}
    given = {each.name: np.zeros(each.shape, types[each.type]) for each in session.get_inputs()}
    guard.reset()
    for step, obs in enumerate(played(TwoCameras(), policy.act, 2)[0]):
        given |= {f"observation.pixels.{name}": np.float32(levels(obs["pixels"][name])[None] / 255) for name in CAMERAS}
        given |= {"observation.wiring": obs["wiring"][None], "observation.lives": np.array([3])}
        found = session.run(None, given | {"first": np.array([step == 0])})
        found = dict(zip([each.name for each in session.get_outputs()], found, strict=True))
        wanted = guard.step(obs)
        assert np.allclose(found["outputs"][0], wanted.outputs, atol=0.1)
        assert np.allclose(fast.step(obs).outputs, wanted.outputs, atol=0.1)
        given |= {name: found[name.replace("state.", "next.")] for name in given if name.startswith("state.")}
        given["executed"] = found["action"]
    assert found["acted_on.pixels.paddle"].shape == (1, 1, 16, 26)


def test_a_defence_gets_the_dict_or_each_camera(policy):
    def cleared(images):
        return torch.where(images < 0.3, 40 / 255, images)

    def whole(obs):
        return obs | {"pixels": {name: cleared(each) for name, each in obs["pixels"].items()}}

    attacker = vf.Attacker("fgsm", "4/255")
    for defence in (cleared, whole, "gray_levels:4"):
        assert vf.evaluate(policy, TwoCameras, defence=defence, attacker=attacker)["mean_return"] >= 0.8
    with pytest.raises(vf.ForesightError, match=r"Given a dict.*KeyError.*each camera"):
        vf.check_defence(lambda obs: obs["wrist"], policy, TwoCameras)


@pytest.mark.slow
def test_every_standard_attack_runs_on_several_cameras(policy, guard):
    report = vf.audit(policy, TwoCameras, guard=guard, skip_paper=True, episodes=1, max_steps=3, attack_steps=1, jobs=1)
    assert not report["failures"]
    assert {row["defence"] for row in report["leaderboard"]} == {"none", "default", "dead_band", "gray_levels"}


def test_a_predictor_for_the_same_images_is_reused(catch_guard_file):
    def with_a_vector():
        space = gym.spaces.Dict(image=Catch((1, 18, 22)).observation_space, speed=gym.spaces.Box(0, 1, (2,)))
        return gym.wrappers.TransformObservation(
            Catch((1, 18, 22)), lambda obs: {"image": obs, "speed": np.zeros(2, np.float32)}, space
        )

    policy = logits(lambda obs: CatchPolicy()(obs["image"]) + obs["speed"][:, :1])
    guard = vf.calibrate(policy, with_a_vector, catch_guard_file, steps=200, rate=0.05)
    assert vf.evaluate(policy, with_a_vector, guard=guard, attacker=vf.Attacker("fgsm", "8/255"))["mean_return"] >= 0.8


def as_floats(offset=0.0, high=1):
    space = gym.spaces.Box(0, high, (2, 18, 22), np.float32)
    return gym.wrappers.TransformObservation(Catch(), lambda obs: (obs / np.float32(255) + offset) * high, space)


def test_float_images_play_as_bytes_do(catch_policy, catch_guard):
    attacker = vf.Attacker("pgd", "8/255", steps=2, aware=True)
    results = [
        vf.evaluate(catch_policy, env, guard=catch_guard, attacker=attacker, episodes=2) for env in (Catch, as_floats)
    ]
    assert results[0]["action_loss"] == results[1]["action_loss"]
    assert results[0]["guard"] == results[1]["guard"]
    with pytest.raises(vf.ForesightError, match="floats from 0 to 1"):
        vf.evaluate(catch_policy, as_floats(high=255))


def test_floats_between_gray_levels_are_kept_and_bound_the_attack(catch_policy):
    steps = []
    attacker = vf.Attacker("few_pixels", "8/255", size=5)
    result = vf.evaluate(catch_policy, as_floats(0.4 / 255), attacker=attacker, episodes=1, watch=steps.append)
    assert float(steps[3].clean.min() * 255) == pytest.approx(40.4, abs=1e-3)
    assert result["attack"]["measured_norm"]["linf"] == pytest.approx(8 / 255, abs=1e-6)
    assert result["attack"]["measured_norm"]["l0"] == 5


@pytest.mark.parametrize("monitor", [False, True])
@pytest.mark.parametrize("shaped", [lambda frame: frame, lambda frame: frame[:, :, None]])
def test_a_guard_stacks_single_frames_itself(pong_policy, pong_play, shaped, monitor):
    stacked, single = (vf.Guard.load("zoo:pong", pong_policy, monitor=monitor) for _ in range(2))
    for episode in (pong_play[0][:30], pong_play[0][:5]):
        stacked.reset()
        single.reset()
        for obs in episode:
            wanted, found = stacked.step(obs), single.step(shaped(obs[-1]))
            assert np.array_equal(found.outputs, wanted.outputs)
            assert np.array_equal(found.observation, shaped(wanted.observation[-1]))
    single.step(None)
    assert np.isfinite(single.step(shaped(obs[-1])).score)


@pytest.mark.parametrize("preprocessing", ["gymnasium", "sb3"])
def test_an_atari_name_serves_a_policy_that_takes_one_frame(preprocessing):
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 8, 8), torch.nn.Flatten(), torch.nn.Linear(200, 6))
    policy, steps = replace(logits(network), preprocessing=preprocessing), []
    vf.evaluate(policy, "Pong", episodes=1, max_steps=20, watch=steps.append)
    env, actions = vf.make_atari("Pong", preprocessing=preprocessing), [int(each.executed[0]) for each in steps]
    stacks = [env.reset(seed=0)[0], *(env.step(action)[0] for action in actions[:-1])]
    assert np.array_equal([each.observations[0] for each in steps], np.array(stacks)[:, -1:])
    if preprocessing == "gymnasium":
        assert vf.calibrate(policy, "Pong", "zoo:pong", steps=20).file.spec.shape == (1, 84, 84)


def test_minigrid_plays_by_its_own_id():
    seen = []

    def policy(obs):
        seen.append(obs)
        ahead = obs["image"][:, 0, 3, 5] * 255  # the cell before the agent; 2 is a wall
        return torch.nn.functional.one_hot(torch.where(ahead.round() == 2, 1, 2), 7) * 5.0

    result = vf.evaluate(logits(policy), "MiniGrid-Empty-5x5-v0", episodes=2)
    assert result["mean_return"] > 0.9
    assert {mission for obs in seen for mission in obs["mission"]} == {"get to the green goal square"}
    assert [1, 1] in [obs["direction"].tolist() for obs in seen]
    guard = vf.calibrate(None, "MiniGrid-Empty-5x5-v0", Still(), steps=20)
    env = vf.guard_env(gym.make("MiniGrid-Empty-5x5-v0"), guard)
    assert env.reset(seed=0)[0]["mission"] == "get to the green goal square"


class Still:
    history, background = 1, torch.zeros(3, 7, 7)

    def __call__(self, frames, actions):
        return frames


def test_vizdoom_plays_by_its_own_id(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # ViZDoom writes its settings there

    def policy(obs):
        return obs["screen"].mean((2, 3))[:, [0, 1, 2, 0]] * torch.arange(4) + obs["gamevariables"][:, :1]

    attacker = vf.Attacker("fgsm", "8/255")
    result = vf.evaluate(logits(policy), "VizdoomDefendCenter-v1", attacker=attacker, episodes=1, max_steps=3)
    assert result["attack"]["measured_norm"]["l0"] == 240 * 320


def test_an_image_that_cannot_be_guarded_is_named(policy):
    env = TwoCameras()
    env.observation_space["depth"] = gym.spaces.Box(0, 10, (32, 32), np.float32)
    with pytest.warns(vf.ForesightWarning, match="depth has the shape of an image"):
        vf.attack_env(env, policy, vf.Attacker("noise"), layout="rgb-last")
