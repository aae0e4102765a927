"""Logs of Dict observations, and logs with no policy."""

import tracemalloc
from dataclasses import replace

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from minari.data_collector import EpisodeBuffer
from support import Catch, foresight

import visual_foresight as vf
from visual_foresight.core.observations import unsplit
from visual_foresight.envs.spaces import layout_of
from visual_foresight.logs.importing import as_recording
from visual_foresight.policies.absent import no_policy

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not say which actions|were not used|is set to None)")

RNG = np.random.default_rng(0)
ENTRIES = {
    "wrist": RNG.integers(256, size=(12, 16, 20), dtype=np.uint8),
    "camera": RNG.integers(256, size=(12, 18, 22, 3), dtype=np.uint8),
    "joints": RNG.normal(size=(12, 3)).astype(np.float32),
}
REST = {"actions": np.arange(12) % 3, "dones": np.arange(12) % 6 == 5}


def module(read=lambda obs: obs, depth=1):
    def network(obs):
        obs = read(obs)
        assert obs["wrist"].shape[1] == depth
        return obs["camera"].mean((2, 3))[:, :3] + obs["joints"]

    return vf.load_policy(network, output="logits", device="cpu")


@pytest.fixture
def read(tmp_path):
    def read(arrays, policy=None, known=None, **more):
        np.savez(
            tmp_path / "a.npz", **{name: each for name, each in (REST | arrays | more).items() if each is not None}
        )
        policy = policy.fitted_to(known, "guard") if policy and known else policy
        stand_in = known and no_policy(known, torch.device("cpu"))
        return as_recording(tmp_path / "a.npz", tmp_path / "copy", policy or stand_in, known)

    return read


def names(recording):
    return [each.name for each in recording.spec.entries]


def contents(recording):
    return recording.frames.tobytes(), recording.steps.tobytes(), recording.episodes


def renamed(pattern):
    return {pattern.format(name): rows for name, rows in ENTRIES.items()}


def test_a_module_gets_the_arrays_that_it_reads(read):
    with pytest.warns(vf.ForesightWarning, match="not used: next_camera, values"):
        recording = read(ENTRIES, module(), next_camera=ENTRIES["camera"], values=np.ones(12))
    assert names(recording) == ["camera", "joints", "wrist"]
    obs = unsplit(recording.spec, recording.frames[7].copy(), recording.others(7))
    assert all(np.array_equal(obs[name], rows[7]) for name, rows in ENTRIES.items())
    assert read(ENTRIES, module(depth=2)).spec.stack == 2


@pytest.mark.parametrize("pattern", ["obs/{}", "obs_{}", "observation.{}", "data/observations/{}"])
def test_prefixes_make_no_difference(read, pattern):
    clean = read(ENTRIES, module())
    spec, expected = clean.spec, contents(clean)
    for policy, known in ((module(), None), (module(), spec), (None, spec)):
        recording = read(renamed(pattern), policy, known)
        assert (recording.spec, contents(recording)) == (spec, expected)


@pytest.mark.parametrize(
    ("pattern", "inner"),
    [
        ("obs/arm/{}", lambda obs: obs["arm"]),
        ("observation.images.{}", lambda obs: {name: obs[f"observation.images.{name}"] for name in ENTRIES}),
    ],
)
def test_a_module_may_read_nested_or_dotted_keys(read, pattern, inner):
    assert len(names(read(renamed(pattern), module(inner)))) == 3


def test_an_entry_may_have_a_usual_name_or_be_text(read):
    policy = vf.load_policy(lambda obs: obs["image"].mean((2, 3)) * len(obs["task"][0]), output="logits")
    recording = read({"image": ENTRIES["camera"], "task": ["lift é"] * 12}, policy)
    assert unsplit(recording.spec, recording.frames[0].copy(), recording.others(0))["task"] == "lift é"


def test_a_policys_file_names_the_entries(read):
    policy = replace(module(), inputs={"camera": (3, 18, 22), "wrist": (1, 16, 20), "joints": (3,)})
    expected = contents(read(ENTRIES, module()))
    arrays = {
        "observation.images.camera": np.moveaxis(ENTRIES["camera"], -1, 1) / 255,
        "observation.images.wrist": np.insert(ENTRIES["wrist"], [6, 12], 0, axis=0),  # with each episode's last
        "observation.joints": ENTRIES["joints"][:, None].astype(float),
        "render": ENTRIES["camera"],
    }
    assert contents(read(arrays, policy)) == expected
    with pytest.raises(vf.ForesightError, match="policy takes the entry joints"):
        read(ENTRIES, policy, joints=None)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"wrist": None}, r"takes the entry wrist.*It has .*camera \(12, 18, 22, 3\)"),
        ({"joints": None}, "takes the entry joints"),
        ({"wrist": ENTRIES["wrist"][:9]}, r"a row for each step.*wrist \(9, 16, 20\)"),
        ({"joints": np.zeros((12, 4))}, r"joints must be numbers of shape \(3,\)"),
        ({"wrist": ENTRIES["camera"]}, r"takes frames of shape \(1, 16, 20\), but wrist in"),
        ({"wrist": ENTRIES["wrist"] * 1.0}, r"wrist in .* floats in \[0, 1\]"),
        ({"wrist": None, "obs/wrist": ENTRIES["wrist"], "obs_wrist": ENTRIES["wrist"]}, "obs/wrist or obs_wrist"),
    ],
)
def test_a_log_that_does_not_fit_the_guard_is_refused_with_the_cause(read, changes, cause):
    known = read(ENTRIES, module()).spec
    with pytest.raises(vf.ForesightError, match=cause):
        read(ENTRIES | changes, module(), known)


def test_a_module_that_takes_neither_form_says_why(read):
    with pytest.raises(vf.ForesightError, match=r"entries camera, wrist: KeyError: 'joints'"):
        read(ENTRIES, module(), joints=None)
    with pytest.raises(vf.ForesightError, match="may mark episodes, under unknown names: fertig"):
        read(ENTRIES, module(), dones=None, fertig=REST["dones"])


def test_with_no_policy_every_image_of_this_step_is_a_camera(read):
    later = dict.fromkeys(("next_observations", "nextObs/wrist", "obs2", "final_observation"), ENTRIES["wrist"])
    assert names(read(ENTRIES | later)) == ["camera", "wrist"]
    assert names(read({"obs/image": ENTRIES["wrist"]})) == ["image"]
    plain = read(later, observations=ENTRIES["wrist"], joints=ENTRIES["joints"]).spec
    assert (plain.shape, plain.entries) == ((16, 20), ())
    assert read({"wrist": ENTRIES["wrist"]}, known=plain).spec == plain
    assert names(read(ENTRIES, known=read(ENTRIES, module()).spec, joints=None)) == ["camera", "wrist"]
    with pytest.warns(vf.ForesightWarning, match="depth in .* is not guarded"):
        assert names(read(ENTRIES, depth=ENTRIES["wrist"] / 10)) == ["camera", "wrist"]
    with pytest.warns(vf.ForesightWarning, match=r"wrist \(11 rows for 12 actions\)"):
        read(ENTRIES, wrist=ENTRIES["wrist"][1:])


@pytest.mark.parametrize(
    ("actions", "said", "count", "bounds"),
    [
        ([0, 4], None, 5, None),
        ([0, 0], None, 2, None),
        ([True, False], None, 2, None),
        ([[0.0], [2.0]], None, 3, None),
        ([0, 1], (0, 5), 6, None),
        ([0.0, 1.0], (0, 5), 1, ((0, 5),)),
        ([-1, 1], None, 1, ((-1, 1),)),
        ([[0.5], [2.0]], None, 1, ((0.5, 2),)),
        ([[0.0, 0.0, 4.0], [1.0, 0.0, 4.0 + 1e-12]], None, 3, ((0, 1), (-1, 1), (0, 8))),
        ([[0.5, 0.0], [0.0, 0.1]], (-1, 1), 2, ((-1, 1), (-1, 1))),
    ],
)
def test_with_no_policy_the_actions_come_from_the_log(read, actions, said, count, bounds):
    low, high = said or (None, None)
    spec = read(ENTRIES, actions=actions * 6, action_low=low, action_high=high).spec
    assert (spec.actions, spec.bounds) == (count, bounds)


def test_an_action_that_the_guard_has_never_seen_is_named(read):
    with pytest.warns(vf.ForesightWarning, match="knows only what it shows: 3 actions"):
        discrete = read(ENTRIES).spec
    assert read(ENTRIES, known=discrete, actions=[0] * 12).spec == discrete
    with pytest.raises(vf.ForesightError, match=r"guard has the actions 0 to 2, .* action 3\. .*action_high"):
        read(ENTRIES, known=discrete, actions=[3] * 12)
    continuous = read(ENTRIES, actions=[0.5, 1] * 6).spec
    with pytest.warns(vf.ForesightWarning, match="At 6 of 12 steps, the action .* is clipped"):
        assert read(ENTRIES, known=continuous, actions=[0.7, 2] * 6).steps["action"].max() == 1
    with pytest.raises(vf.ForesightError, match="NaN"):
        read(ENTRIES, actions=[0.5, np.nan] * 6)


@pytest.mark.parametrize("jpeg", [False, True])
def test_minari_gives_the_layout_of_the_env(tmp_path, monkeypatch, recwarn, jpeg):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    box, ends = gym.spaces.Box, np.arange(11) == 10
    top = np.arange(12, dtype=np.uint8)[:, None, None, None] * 10 + np.full((32, 32, 3), [0, 40, 100], np.uint8)
    arm = gym.spaces.Dict({"wrist": box(0, 255, (16, 20), np.uint8), "joints": box(-9, 9, (3,))})
    space = gym.spaces.Dict({"arm": arm, "task": gym.spaces.Text(9), "top": box(0, 255, (32, 32, 3), np.uint8)})
    seen = {"top": top, "task": ["lift"] * 12, "arm": {name: ENTRIES[name] for name in arm}}
    episode = EpisodeBuffer(
        observations=seen, actions=REST["actions"][:11], rewards=[0.0] * 11, terminations=ends, truncations=ends
    )
    spaces = {"observation_space": space, "action_space": gym.spaces.Discrete(3)}
    minari.create_dataset_from_buffers("arm-v0", [episode] * 2, **spaces, jpeg_encoding=jpeg)
    policy, live = module(lambda obs: obs["arm"] | {"camera": obs["top"]}), layout_of(space, lambda _, w: w[-1].layout)
    for given, known in ((None, None), (policy, None), (policy, live.with_actions(3, None))):
        recording = as_recording(tmp_path / "arm-v0", tmp_path / "copy", given, known)
        assert (len(recording), recording.spec.cameras, names(recording)[:3:2]) == (
            22,
            live.cameras,
            ["arm.joints", "task"],
        )
        obs = unsplit(recording.spec, recording.frames[14].copy(), recording.others(14))
        assert np.abs(obs["top"] - top[3].astype(int)).max() <= 3 * jpeg
        assert all(np.array_equal(obs["arm"][name], ENTRIES[name][3]) for name in arm)
        assert obs["task"] == "lift"
    assert any("JPEG" in str(each.message) for each in recwarn) == jpeg


def test_memory_does_not_grow_with_the_cameras_of_one_long_episode(tmp_path):
    def peak(steps):
        frames = np.zeros((steps, 96, 96), np.uint8)
        np.savez(tmp_path / "a.npz", top=frames, wrist=frames, actions=np.zeros(steps))
        tracemalloc.start()
        try:
            as_recording(tmp_path / "a.npz", tmp_path / str(steps), None)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1700) - peak(700) < 1000 * 96 * 96 / 10


def two_cameras(episodes, seed):
    """Random play of Catch, seen from the front and in a mirror."""
    env, rng, frames = Catch((1, 18, 22)), np.random.default_rng(seed), []
    actions = rng.integers(3, size=(episodes, 16))
    for taken in actions:
        frames.append(env.reset(seed=int(rng.integers(2**30)))[0][0].copy())
        frames += [env.step(action)[0][0].copy() for action in taken[:-1]]
    front = np.array(frames)
    seen = {"obs/front": front, "obs/mirror": front[:, :, ::-1].copy(), "obs/joints": rng.normal(size=(len(front), 3))}
    return seen | {"actions": actions.reshape(-1), "episode_length": 16}


@pytest.mark.slow
def test_a_guard_is_fitted_on_a_log_alone_and_finds_a_fault_in_one_camera(tmp_path):
    np.savez(tmp_path / "clean.npz", **two_cameras(100, 0))
    guard = vf.fit(None, log=tmp_path / "clean.npz", steps=1200, rate=0.02)
    guard.save(tmp_path / "guard")
    log = two_cameras(3, 1)
    live = guard.step({name: log[f"obs/{name}"][0] for name in ("front", "mirror", "joints")})
    assert set(live.observation) == {"front", "mirror", "joints"}
    log["obs/mirror"][22:30] = RNG.integers(256, size=(8, 18, 22))
    np.savez(tmp_path / "faulty.npz", **log)
    found = foresight("scan", tmp_path / "faulty.npz", "--guard", tmp_path / "guard", "--out", tmp_path / "out")
    (incident,) = found["incidents"]
    assert incident["episode"] == 1
    assert 6 <= incident["first_step"] < 14
    alarms = np.loadtxt(found["scores"], delimiter=",", skiprows=1, usecols=3)
    assert alarms[22:30].all()
