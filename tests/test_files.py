import json
import resource

import pytest
import safetensors.torch
import torch

import visual_foresight as vf
from visual_foresight import zoo
from visual_foresight.core import files, folders

GUARD = zoo.FOLDER / "pong/guard.safetensors"


def rewritten(change):
    header, tensors = files.load_tensors(GUARD)
    change(header, tensors)
    return safetensors.torch.save(tensors, {files.HEADER_KEY: json.dumps(header)})


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (lambda: b"", "cut short or is not"),
        (lambda: GUARD.read_bytes()[:-10], "cut short or is not"),
        (lambda: safetensors.torch.save({"weight": torch.zeros(1)}), "not written by visual-foresight"),
        (lambda: GUARD.with_name("agent.safetensors").read_bytes(), "kind 'agent', but kind 'guard' is needed"),
        (lambda: rewritten(lambda header, _: header.update(format_version=99)), "version 99.*Upgrade"),
        (lambda: rewritten(lambda header, _: header.pop("presets")), "'presets' is missing"),
        (lambda: rewritten(lambda header, _: header["predictor"].update(channels=10**9)), "channels"),
        (lambda: rewritten(lambda header, _: header["presets"]["paper"].update(threshold="nan")), "NaN"),
        (lambda: rewritten(lambda _, tensors: tensors.pop("predictor.position")), "position"),
    ],
)
def test_a_bad_guard_file_is_refused_by_name(tmp_path, pong_policy, contents, cause):
    path = tmp_path / "bad.guard"
    path.write_bytes(contents())
    with pytest.raises(vf.ForesightError, match=rf"bad\.guard.*{cause}"):
        vf.Guard.load(path, pong_policy)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(vf.ForesightError, match=r"No such file: .*agent\.pt"):
        vf.load_policy(tmp_path / "agent.pt")
    with pytest.raises(vf.ForesightError, match="is a folder"):
        vf.load_policy(tmp_path)


def test_a_write_that_runs_out_of_room_leaves_what_was_there(tmp_path):
    path = tmp_path / "result.json"
    path.write_text("before")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(vf.ForesightError, match=r"Cannot write .*result\.json"):
            files.write_atomically(path, bytes(2 * 10**6))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("result.json", "before")]


def test_two_runs_cannot_share_a_folder(tmp_path):
    with folders.locked_folder(tmp_path), pytest.raises(vf.ForesightError, match="Another run"):
        folders.locked_folder(tmp_path).__enter__()


@pytest.mark.parametrize(
    "name", ["zoo:pong/../helper.py:f", "zoo:/../helper.py:f", "helper.py:f", "hf:a/b", ["zoo:pong"]]
)
def test_no_name_in_a_guard_file_leads_to_code(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "helper.py").write_text("open('ran', 'w').close()\ndef f(): return 'zoo:pong'\n")
    (tmp_path / "x.guard").write_bytes(rewritten(lambda header, _: header["policy"].update(source=name)))
    with pytest.raises(vf.ForesightError, match="needs its policy"):
        vf.Guard.load("x.guard")
    assert not (tmp_path / "ran").exists()
