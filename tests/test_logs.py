"""`scan` and `fit --from`, with no simulator."""

import csv
import importlib.util
import json
import sys

import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer
from support import CATCH, Catch, Steered, foresight, rearranged

import visual_foresight as vf
from visual_foresight.core.progress import Budget
from visual_foresight.evaluation.record import record
from visual_foresight.logs.formats import open_log

POLICY = CATCH[:2]


def episodes(policy, count, env=None):
    """Each has one more observation than actions."""
    env, found = env or Catch(), []
    for seed in range(count):
        observations, actions, over = [env.reset(seed=seed)[0].copy()], [], False
        while not over:
            actions.append(policy.act(observations[-1]))
            obs, _, over, *_ = env.step(actions[-1])
            observations.append(obs.copy())
        found.append((np.array(observations), np.array(actions)))
    return found


def save_npz(path, games, keep_last=False, **changes):
    arrays = {
        "observations": np.concatenate([seen if keep_last else seen[:-1] for seen, _ in games]),
        "actions": np.concatenate([actions for _, actions in games]),
        "terminations": np.concatenate([np.arange(16) == 15 for _ in games]),
    }
    np.savez(path, **{name: array for name, array in (arrays | changes).items() if array is not None})
    return path


def save_minari(folder, games, monkeypatch, env=None, **settings):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    env, ends = env or Catch(), np.arange(16) == 15
    buffers = [
        EpisodeBuffer(
            observations=seen, actions=actions, rewards=[0.0] * 16, terminations=ends, truncations=ends & False
        )
        for seen, actions in games
    ]
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with pytest.warns(UserWarning, match="None"):
        minari.create_dataset_from_buffers("catch-v0", buffers, **spaces, **settings)
    return folder / "catch-v0"


def scan(log, guard, out, *more):
    return foresight("scan", log, *POLICY, "--guard", guard, "--out", out, *more)


def scores_in(folder):
    with (folder / "scores.csv").open() as file:
        return [float(row["score"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("kind", ["stacks", "with last", "frames", "floats", "minari"])
def test_a_scan_gives_the_scores_of_the_live_guard(tmp_path, monkeypatch, catch_policy, catch_guard_file, kind):
    games, guard, live = episodes(catch_policy, 3), vf.Guard.load(catch_guard_file, catch_policy), []
    for seen, actions in games:
        guard.reset()
        live += [guard.step(obs, executed=last).score for obs, last in zip(seen[:-1], [None, *actions], strict=False)]
    change = {"frames": lambda seen: seen[:, -1], "floats": lambda seen: seen / 255}.get(kind, np.asarray)
    games = [(change(seen), actions) for seen, actions in games]
    log = (
        save_minari(tmp_path, games, monkeypatch)
        if kind == "minari"
        else save_npz(tmp_path / "a.npz", games, kind == "with last")
    )
    assert scan(log, catch_guard_file, tmp_path / "out")["episodes"] == 3
    assert scores_in(tmp_path / "out") == pytest.approx(live, abs=0.02)
    assert len(set(live)) > 10


def test_a_scan_finds_an_attack_and_overwrites_nothing(tmp_path, catch_policy, catch_guard_file):
    attacked = vf.attack_env(Catch(), catch_policy, vf.Attacker("fgsm", "3/255", start=3))
    log = save_npz(tmp_path / "<b>é.npz", episodes(catch_policy, 1) + episodes(catch_policy, 1, attacked))
    (incident,) = scan(log, catch_guard_file, tmp_path / "out")["incidents"]
    assert (incident["episode"], incident["cause"]) == (1, "perturbation")
    assert 6 < incident["first_step"] < 12
    assert "&lt;b&gt;é.npz" in (tmp_path / "out/scan.html").read_text()
    with pytest.raises(vf.ForesightError, match="--force"):
        scan(log, catch_guard_file, tmp_path / "out")


@pytest.mark.slow
def test_our_own_recording_is_scanned_and_fitted_on(tmp_path, catch_policy, catch_guard_file):
    recording = record(catch_policy, Catch(), tmp_path / "frames", Budget(2000))
    assert scan(recording.folder, catch_guard_file, tmp_path / "out")["steps"] == 2000
    fitted = foresight("fit", *POLICY, "--from", recording.folder, "--out", tmp_path / "g", "--steps", 1800)
    assert fitted["training"]["recording"]["steps"] == 1300
    assert fitted["presets"]["default"]["calibration"]["steps"] == 500
    assert fitted["verdict"]["scores"] is None
    assert fitted["verdict"]["action_loss"]["attacked_guarded"] < fitted["verdict"]["action_loss"]["attacked"] / 2
    assert fitted["next"].startswith("foresight scan")


@pytest.mark.slow
def test_a_guard_from_a_log_of_continuous_actions_runs_in_the_env(tmp_path, steered_guard):
    policy, space = steered_guard.policy, Steered().action_space
    games = episodes(policy, 12, Steered())
    log = save_npz(tmp_path / "a.npz", games, action_low=space.low, action_high=space.high)
    guard = vf.fit(policy, log=log, steps=100)
    assert guard.file.spec == steered_guard.file.spec
    assert vf.evaluate(policy, Steered, guard=guard, episodes=4)["mean_return"] > 0.5


def test_jpeg_frames_get_a_warning(tmp_path, monkeypatch, catch_policy):
    env = rearranged(Catch((1, 18, 22)), lambda obs: np.pad(obs[0], ((0, 14), (0, 10)), constant_values=40))
    policy = vf.load_policy(lambda batch: catch_policy(batch[:, :, :18, :22]), output="logits")
    log = save_minari(tmp_path, episodes(policy, 8, env), monkeypatch, env)
    with pytest.warns(vf.ForesightWarning, match="JPEG"):
        vf.fit(policy, log=log, steps=100)


def rewrite_metadata(log, *dropped, **changes):
    metadata = json.loads((log / "data/metadata.json").read_text()) | changes
    (log / "data/metadata.json").write_text(json.dumps({key: metadata[key] for key in metadata if key not in dropped}))


@pytest.mark.filterwarnings("error::visual_foresight.ForesightWarning")
def test_lossless_data_from_before_minaris_jpeg_flag_opens(tmp_path, monkeypatch):
    frames = np.random.default_rng(0).integers(256, size=(17, 32, 32), dtype=np.uint8)
    log = save_minari(tmp_path, [(frames, np.zeros(16, int))], monkeypatch, Catch((32, 32)), jpeg_encoding=False)
    rewrite_metadata(log, "jpeg_encoding", minari_version="0.5.2")
    (episode,) = open_log(log).episodes(())
    assert np.array_equal(episode.observations["observations"], frames[:-1])


@pytest.mark.skipif(bool(importlib.util.find_spec("pyarrow")), reason="pyarrow is installed")
def test_arrow_data_asks_for_pyarrow(tmp_path, monkeypatch, catch_policy):
    log = save_minari(tmp_path, episodes(catch_policy, 1), monkeypatch)
    rewrite_metadata(log, data_format="arrow")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(vf.ForesightError, match="pyarrow"):
        open_log(log)


def test_a_dataset_that_would_run_code_is_refused(tmp_path, monkeypatch, catch_policy, catch_guard_file):
    log = save_minari(tmp_path, episodes(catch_policy, 1), monkeypatch)
    rewrite_metadata(log, "action_space")
    with pytest.raises(vf.ForesightError, match="would run the env's code"):
        scan(log, catch_guard_file, tmp_path / "out")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"actions": None}, "needs the arrays observations and actions"),
        ({"actions": np.full(32, 3)}, "actions 0 to 2, but .* has the action 3"),
        ({"actions": np.zeros((32, 2))}, "one whole number"),
        ({"terminations": np.zeros(5)}, "32 actions, but 5 terminations"),
        ({"observations": np.zeros((9, 18, 22), np.uint8)}, "32 actions for 9 observations"),
        ({"observations": np.zeros((32, 210, 160, 3), np.uint8)}, "guard takes frames|Say which"),
        ({"observations": np.full((32, 18, 22), 200.0)}, r"floats in \[0, 1\]"),
        ({"observations": np.array([{}] * 32)}, "allow_pickle"),
    ],
)
def test_a_wrong_log_is_refused_with_the_cause(tmp_path, catch_policy, catch_guard_file, changes, cause):
    log = save_npz(tmp_path / "a.npz", episodes(catch_policy, 2), **changes)
    with pytest.raises(vf.ForesightError, match=cause):
        scan(log, catch_guard_file, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_log_without_its_episodes_ends_gets_a_warning(tmp_path, catch_policy, catch_guard_file):
    with pytest.warns(vf.ForesightWarning, match="do not follow one another"):
        scan(
            save_npz(tmp_path / "a.npz", episodes(catch_policy, 2), terminations=None),
            catch_guard_file,
            tmp_path / "out",
        )
