"""The two promises: programs keep working, and what users stored keeps opening."""

import json
import runpy
import shutil
import tarfile

import numpy as np
import pytest
import stored_files
from support import ROOT, Catch, foresight
from surface import documented, pinned, surface

import visual_foresight as vf
from visual_foresight.core.files import FORMAT_VERSIONS
from visual_foresight.logs.recording import Recording

ARCHIVES = sorted(stored_files.ARCHIVES.glob("formats-*.tar.xz"))


def test_no_public_name_argument_default_or_flag_has_gone():
    assert pinned() - set(surface()) == set()


def test_every_name_that_the_docs_show_is_pinned():
    assert set(documented()) - pinned() == set(), "Run python tests/surface.py"


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    shutil.copy(ROOT / "tests/support.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_every_version_of_every_format_has_a_file_that_info_reads(tmp_path):
    headers = [foresight("info", each) for each in stored_files.ARCHIVES.glob("*.guard")]
    found = {(each["format"], each["format_version"]) for each in headers}
    for archive in ARCHIVES:
        with tarfile.open(archive) as tar:
            tar.extractall(tmp_path)
            for name in tar.getnames():
                if name.endswith((".json", ".safetensors", ".guard", ".onnx")) and name != "decisions.json":
                    header = foresight("info", tmp_path / name)
                    found.add((header["format"], header["format_version"]))
    assert found == {(kind, each + 1) for kind, newest in FORMAT_VERSIONS.items() for each in range(newest)}


def test_a_stored_guard_and_its_export_decide_as_they_did(stored):
    then, now = json.loads((stored / "decisions.json").read_text()), stored_files.decisions("catch.guard")
    assert {alarm for _, alarm, *_ in then["default"]} == {False, True}
    for preset, steps in then.items():
        assert np.allclose(now[preset], steps, rtol=0.02, atol=0.02)
    exported = runpy.run_path(ROOT / "examples/run_exported.py")["ExportedGuard"]("catch.onnx")
    assert exported.step(Catch().reset(seed=0)[0])["action"] == then["default"][0][0]


def test_stored_runs_go_on(stored):
    first_episode = Recording.open("recording").episodes[0]
    assert np.array_equal(Recording.open("recording").frames[0], Catch().reset(seed=first_episode.seed)[0][-1:])
    assert vf.load_policy("agent/agent.safetensors").count_outputs(vf.Guard.load("zoo:pong").file.spec) == 6
    assert vf.calibrate(stored_files.catch_policy(), Catch, "predictor/predictor.safetensors", steps=20).threshold > 0
    assert foresight(*stored_files.RECORD, "--steps", 320)["steps"] == 320
    assert len(foresight(*stored_files.TRAIN_PREDICTOR, "--steps", 102)["snapshots"]) == 5
    assert foresight(*stored_files.TRAIN_AGENT, "--steps", 100)["runs"][0]["steps"] == 100


def test_stored_results_are_drawn_again(stored):
    assert "Checks on the attacker" in (stored / foresight("report", "audit")["page"]).read_text()
    assert foresight("report", "study")["claims"]
