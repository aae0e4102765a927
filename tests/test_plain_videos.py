"""Plain videos and folders of images, and their tables of actions."""

import re

import numpy as np
import pytest
from PIL import Image
from videos import FPS, arm, steps_shown, write_table, write_video

import visual_foresight as vf
from visual_foresight.logs.dataset import Selection
from visual_foresight.logs.opening import open_dataset

ACTIONS = [[0.5, -1], [0.25, 2], [-0.125, 3]]


def write_images(folder, frames):
    folder.mkdir(exist_ok=True)
    for step, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"frame {step}.png")
    return folder


@pytest.mark.parametrize(
    ("name", "codec"), [("a.MP4", "h264"), ("a.mkv", "h264"), ("a.webm", "av1"), ("a.avi", "mjpeg"), ("a.avi", "h264")]
)
def test_a_video_alone_is_one_episode_with_no_actions(tmp_path, name, codec):
    dataset = open_dataset(write_video(tmp_path / name, arm(0).frames, codec))
    (episode,) = dataset
    assert (dataset.fps, episode.index, episode.steps, episode.actions) == (FPS, 0, 12, None)
    for start in range(12):
        assert steps_shown(episode.frames("camera", start=start), arm(0).frames) == list(range(start, 12))
    assert dataset.findings == []


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_a_cut_video_is_noticed_with_no_table_to_compare_with(tmp_path, name):
    data = write_video(tmp_path / name, arm(0).frames, "mjpeg").read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 2 // 3])
    dataset = open_dataset(tmp_path / name)
    assert 0 < len(list(dataset[0].frames("camera"))) < 12
    assert [each.kind for each in dataset.findings] == ["cut"]


def test_images_come_in_natural_order_up_to_a_broken_one(tmp_path):
    folder = write_images(tmp_path / "run", arm(0).frames)
    (folder / "._frame 0.png").write_text("from macOS")
    write_table(tmp_path / "run.parquet", {"frame": list(range(12)), "action": arm(0).actions})
    dataset = open_dataset(folder)
    assert np.array_equal(list(dataset[0].frames("camera")), arm(0).frames)
    assert np.array_equal(dataset[0].actions, arm(0).actions)
    (folder / "frame 10.png").write_text("no image")
    assert len(list(dataset[0].frames("camera"))) == 10
    assert ["frame 10.png" in each.message for each in dataset.findings] == [True]


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    (tmp_path / "0.pgm").write_bytes(b"P5 9000 9000 255\n")
    with pytest.raises(vf.ForesightError, match="the limit is 16,777,216"):
        open_dataset(tmp_path)


def test_each_video_in_a_folder_is_an_episode_with_its_own_table(tmp_path):
    for number in (1, 2, 10):
        write_video(tmp_path / f"run{number}.mp4", arm(number % 3).frames)
    for number in (1, 10):
        np.savetxt(tmp_path / f"run{number}.csv", arm(0).actions + number)
    dataset = open_dataset(tmp_path)
    assert np.allclose([dataset[0].actions, dataset[2].actions], [arm(0).actions + 1, arm(0).actions + 10])
    assert [(each.episode, each.kind) for each in dataset.findings] == [(1, "missing")]


def test_two_tables_need_a_choice(tmp_path):
    video = write_video(tmp_path / "a.mp4", arm(0).frames[:3])
    write_table(tmp_path / "a.parquet", {"action": [0, 0, 0]})
    (tmp_path / "a.csv").write_text("x,y\n1,True\n2,FALSE\n3,6\n")
    with pytest.raises(vf.ForesightError, match=r"a\.csv or a\.parquet\. Say which with --table"):
        open_dataset(video)
    chosen = Selection(actions=["y"], table=tmp_path / "a.csv")
    assert open_dataset(video, chosen)[0].actions.tolist() == [[1], [0], [6]]


def with_table(folder, contents):
    write_images(folder, arm(0).frames[:3])
    (folder / "log.csv").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return open_dataset(folder)


@pytest.mark.parametrize(
    "contents",
    [
        "time,action_0,action_1,joint\n0,0.5,-1,7\n0.1,0.25,2,7\n0.2,-0.125,3,7\n",
        "Frame,File,Steer,Gas\n0,a.png,0.5,-1\n1,b.png,0.25,2\n2,c.png,-0.125,3",
        "Run of 3 May;;\r\n;;\r\nTime (s);Action X;Action Y\r\n0;0,5;-1\r\n0,1;0,25;2\r\n\r\n0,2;-0,125;3\r\n;;\r\n",
        'x,y\n"0,5",-1\n"0,25",2\n"-0,125",3\n',
        "x\ty\n0.5\t\N{MINUS SIGN}1\n0.25\t2\n-1.25E-01\t3\n".encode("utf-16"),
        "x°,y°\n0.5,-1\n0.25,2\n-0.125,3\n".encode("cp1252"),
        "\ufeffsep=;\nstep;x;y\n0;0.5;-1\n1;0.25;2\n2;-0.125;3\n",
        ",0,1\n0,0.5,-1\n1,0.25,2\n2,-0.125,3\n",
        "# step x y\n0 0.5 -1\n1 0.25 2\n2 -0.125 3\n",
        'joint,action\n7,"[0.5, -1.0]"\n7,[ 0.25  2.  ]\n7,"[-0.125, 3]"\n',
        "0.5, -1\n0.25, 2\n-0.125, 3\n",
    ],
)
def test_a_table_is_read_as_it_was_saved(tmp_path, contents):
    dataset = with_table(tmp_path, contents)
    assert dataset[0].actions.tolist() == ACTIONS
    assert dataset.findings == []


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("x,y\n1,2\n3,\n5,6\n", "line 3 .*'' is not a number.*column y"),
        ("x;y\n1,234;2\n3;4\n5;6\n", "line 2 .*'1,234' may hold thousands or decimals"),
        ("x;y\n1,5;2\n3.5;4\n5;6\n", "'1,5' has a decimal comma"),
        ("x,y\n1,5,2\n3,5,4\n5,5,6\n", "line 2 .*beyond the header"),
        ("joint,action\n1,left\n2,left\n3,up\n", "line 2 .*'left' is not a number"),
        ("t,action\n0,[1 2]\n1,[1]\n2,[1 2 3]\n", "line 3 .*does not hold 2 numbers"),
        ("x,x\n1,2\n3,4\n5,6\n", "2 columns named x"),
        ("frame,x\n2,1\n1,1\n0,1\n", "frame goes back at step 1"),
        ("frame,time\n0,0\n1,1\n2,2\n", "no column of actions"),
        ("", "no rows of numbers"),
    ],
)
def test_a_table_that_could_be_misread_is_a_finding(tmp_path, contents, cause):
    dataset = with_table(tmp_path, contents)
    assert dataset[0].actions is None
    (finding,) = dataset.findings
    assert re.search(cause, finding.message)
