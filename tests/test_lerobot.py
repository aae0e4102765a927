"""LeRobot datasets: their layouts, their flaws and their paths."""

import json
import shutil
import sys

import numpy as np
import pytest
from pyarrow import parquet
from support import SAMPLES
from videos import (
    FPS,
    TOP,
    WRIST,
    Played,
    arm,
    steps_shown,
    v2_table,
    v2_video,
    v3_video,
    write_table,
    write_v2,
    write_v3,
    write_video,
)

import visual_foresight as vf
from visual_foresight.core.scaling import shrunk_bytes
from visual_foresight.logs.dataset import Selection
from visual_foresight.logs.opening import open_dataset


def three(**settings):
    return {index: arm(index, **settings) for index in range(3)}


def read(folder, camera=TOP):
    """How many frames each episode gives, and the findings."""
    dataset = open_dataset(folder)
    counts = {each.index: len(list(each.frames(camera))) if camera in each.clips else None for each in dataset}
    return counts, [(each.episode, each.kind) for each in dataset.findings]


def edit_info(folder, change):
    info = json.loads((path := folder / "meta/info.json").read_text())
    change(info)
    path.write_text(json.dumps(info))


@pytest.mark.parametrize("codec", ["h264", "av1", None])
@pytest.mark.parametrize("write", [write_v2, write_v3])
def test_every_frame_comes_with_its_action(tmp_path, write, codec):
    played = {index: arm(index, 11 + index % 2, wrist=True) for index in range(4)}
    dataset = open_dataset(write(tmp_path, played, codec))
    assert (dataset.fps, dataset.cameras) == (FPS, {TOP: (96, 96), WRIST: (64, 80)})
    assert [each.index for each in dataset] == list(played)
    for episode, original in zip(dataset, played.values(), strict=True):
        assert np.array_equal(episode.actions, original.actions)
        assert np.array_equal(episode.columns(["observation.joints"])[0], original.columns["observation.joints"])
        for name, frames in original.cameras.items():
            decoded = np.stack(list(episode.frames(name)))
            assert steps_shown(decoded, frames) == list(range(len(original)))
            assert np.abs(decoded - frames.astype(int)).mean() < (4 if codec else 1e-9)
            assert all(np.array_equal(list(episode.frames(name, start=step)), decoded[step:]) for step in (1, 6, 10))
    assert dataset.findings == []


def test_reduced_frames_are_those_that_a_predictor_works_on(tmp_path):
    episode = open_dataset(write_v2(tmp_path, {0: arm(0)}))[0]
    whole, small = (np.stack(list(episode.frames(TOP, factor))).transpose(0, 3, 1, 2) for factor in (1, 5))
    assert np.abs(shrunk_bytes(whole, 5) - small.astype(int)).max() <= 1


def test_a_partial_download_is_stated_once(tmp_path):
    write_v2(tmp_path, {index: arm(0, wrist=True) for index in (1, 2, 14)}, total_episodes=10)
    for folder in tmp_path.glob(f"videos/*/{WRIST}"):
        shutil.rmtree(folder)
    dataset = open_dataset(tmp_path)
    assert ([each.index for each in dataset], list(dataset.cameras)) == ([1, 2, 14], [TOP])
    assert list(map(str, dataset.findings)) == [
        "8 of the 11 listed episodes have no files here: 0, 3 to 9.",
        f"The camera {WRIST} has no videos here.",
    ]


def test_actions_and_cameras_are_found_or_chosen(tmp_path):
    played = arm(0, wrist=True)
    parts = {"action.wrist": played.actions[:, 1], "action.arm": played.actions[:, :1], "command": played.actions * 2}
    write_v3(tmp_path, {0: Played(played.cameras, parts)})
    assert np.array_equal(open_dataset(tmp_path)[0].actions, played.actions)
    dataset = open_dataset(tmp_path, Selection(["wrist"], ["command"]))
    assert np.array_equal(dataset[0].actions, played.actions * 2)
    assert list(dataset.cameras) == [WRIST]
    with pytest.raises(vf.ForesightError, match=f"Unknown camera 'left'.*{TOP}"):
        open_dataset(tmp_path, Selection(["left"]))
    edit_info(tmp_path, lambda info: info["features"][WRIST].update(info={"video.is_depth_map": True}))
    assert list(open_dataset(tmp_path).cameras) == [TOP]


def cut(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])


def overwrite_the_middle(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(len(data) // 5) + data[len(data) // 2 + len(data) // 5 :])


@pytest.mark.parametrize(
    ("spoil", "kind", "frames"),
    [
        (lambda video, table: video.unlink(), "missing", [None]),
        (lambda video, table: cut(video, 0.5), "unreadable", [None]),
        (lambda video, table: cut(video, 0), "unreadable", [None]),
        (lambda video, table: video.write_text("version https://git-lfs.github.com/spec/v1\n"), "missing", [None]),
        (lambda video, table: cut(write_video(video, arm(1).frames, movflags="faststart"), 0.7), "cut", range(1, 12)),
        (lambda video, table: overwrite_the_middle(video), "unreadable", range(1, 12)),
        (lambda video, table: write_video(video, arm(1).frames[:9]), "length", [9]),
        (lambda video, table: write_video(video, [*arm(1).frames] * 2), "length", [12]),
        (lambda video, table: write_video(video, arm(1).frames[:, :64]), "size", [None]),
        (lambda video, table: table.unlink(), "missing", [12]),
        (lambda video, table: cut(table, 0.5), "unreadable", [12]),
        (lambda video, table: write_table(table, {"state": [0.5] * 12}), "missing", [12]),
        (lambda video, table: write_table(table, {"action": [[0.5, None]] * 12}), "unreadable", [12]),
        (lambda video, table: write_table(table, {"action": [[0.5], [0.5] * 3] * 6}), "unreadable", [12]),
        (lambda video, table: write_table(table, {"action": [[0.5] * 3] * 12}), "size", [12]),
    ],
)
def test_a_flaw_is_a_finding_about_its_episode(tmp_path, spoil, kind, frames):
    write_v2(tmp_path, three())
    spoil(v2_video(tmp_path, 1), v2_table(tmp_path, 1))
    counts, findings = read(tmp_path)
    assert findings == [(1, kind)]
    assert counts[0] == counts[2] == 12
    assert counts[1] in frames


def test_a_cut_video_of_several_episodes_keeps_the_whole_ones(tmp_path):
    cut(v3_video(write_v3(tmp_path, three()), 0), 0.85)
    counts, findings = read(tmp_path)
    assert (counts[0], counts[2], findings) == (12, 12, [(1, "cut")])


def test_an_episode_that_is_short_of_frames_does_not_take_those_of_the_next(tmp_path):
    played = three()
    played[0] = Played({TOP: played[0].frames[:10]}, played[0].columns)
    assert read(write_v3(tmp_path, played)) == ({0: 10, 1: 12, 2: 12}, [(0, "length")])


def test_episodes_follow_one_another_where_the_list_does_not_place_them(tmp_path):
    path = write_v3(tmp_path, {0: arm(0), 1: arm(1)}) / "meta/episodes/chunk-000/file-000.parquet"
    parquet.write_table(parquet.read_table(path, columns=["episode_index", "length"]), path)
    both = np.concatenate([arm(0).frames, arm(1).frames])
    assert steps_shown(open_dataset(tmp_path)[1].frames(TOP), both) == list(range(12, 24))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"video_path": "../elsewhere/{episode_index}.mp4"}, "leads outside"),
        ({"video_path": "videos\\..\\..\\{episode_index}.mp4"}, "leads outside"),
        ({"data_path": "/elsewhere/{episode_index}.parquet"}, "leads outside"),
        ({"data_path": "C:/elsewhere/{episode_index}.parquet"}, "leads outside"),
        ({"features": {"../../../top": {"dtype": "video"}}}, "leads outside"),
        ({"video_path": "{video_key.__class__}.mp4"}, "unknown field"),
        ({"video_path": "{episode_index:999999999999d}.mp4"}, "unknown field"),
        ({"total_episodes": 10**12}, "the limit is 1,000,000"),
        ({"features": {f"camera {each}": {"dtype": "video"} for each in range(33)}}, "the limit is 32"),
        ({"codebase_version": "v1.6"}, "Only v2 and v3"),
        ({"fps": 0}, "its fps is 0"),
        ({"features": None}, "info.json is damaged"),
    ],
)
def test_wrong_metadata_is_refused_with_the_cause(tmp_path, changes, cause):
    edit_info(write_v2(tmp_path, {0: arm(0)}), lambda info: info.update(changes))
    with pytest.raises(vf.ForesightError, match=cause):
        open_dataset(tmp_path)


def test_an_image_that_a_table_names_must_lie_inside(tmp_path):
    folder = write_v2(tmp_path / "dataset", three(), None)
    cell = parquet.read_table(v2_table(folder, 0))[TOP][0].as_py()
    for index, name in ((1, "inside.png"), (2, "../outside.png")):
        (folder / name).write_bytes(cell["bytes"])
        write_table(v2_table(folder, index), {"action": arm(0).actions, TOP: [{"bytes": None, "path": name}] * 12})
    assert read(folder) == ({0: 12, 1: 12, 2: None}, [(2, "outside")])


def test_links_are_followed_only_into_the_blobs_of_a_snapshot(tmp_path):
    folder = write_v2(tmp_path / "datasets--lab--arm/snapshots/abc", three())
    (blobs := tmp_path / "datasets--lab--arm/blobs").mkdir()
    for number, path in enumerate([each for each in folder.rglob("*") if each.is_file()]):
        path.symlink_to(path.rename(tmp_path / "private.mp4" if path == v2_video(folder, 1) else blobs / str(number)))
    (tmp_path / "link").symlink_to(folder)
    assert read(tmp_path / "link") == ({0: 12, 1: None, 2: 12}, [(1, "outside")])


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile episode_000000.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:0.6,\nepisode_000000.mp4\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_in_place_of_a_video_is_not_followed(tmp_path, playlist):
    v2_video(write_v2(tmp_path, three()), 1).write_text(playlist)
    assert read(tmp_path) == ({0: 12, 1: None, 2: 12}, [(1, "unreadable")])


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    write_v2(tmp_path, {0: arm(0)})
    monkeypatch.setitem(sys.modules, "visual_foresight.logs.lerobot", None)
    with pytest.raises(vf.ForesightError, match=r"visual-foresight\[video\]"):
        open_dataset(tmp_path)


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs the samples")
@pytest.mark.parametrize(
    ("name", "indices", "actions", "size"),
    [("g1_bottle", [1, 2, 4, 5, 7, 8, 10, 11], (393, 26), (480, 640)), ("droid_v3", [0], (722, 2), (360, 640))],
)
def test_real_datasets_are_read(name, indices, actions, size):
    dataset = open_dataset(SAMPLES / "robot" / name)
    assert [each.index for each in dataset] == indices
    assert dataset[0].actions.shape == actions
    last = dataset[0].frames(*dataset.cameras, start=actions[0] - 5)
    assert [each.shape for each in last] == [(*size, 3)] * 5
    assert {each.kind for each in dataset.findings} == {"left_out"}
