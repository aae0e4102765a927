"""Stored work goes on only with the inputs that it was made from, and a run removes only what it made."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import CATCH, COMMAND, ROOT, Catch, CatchPolicy, foresight

import visual_foresight as vf
from visual_foresight import zoo
from visual_foresight.core.folders import WORK_MARK, WorkFolder
from visual_foresight.core.progress import Budget
from visual_foresight.evaluation.record import record
from visual_foresight.fitting.predictor import train_predictor


def catcher(gain=1.0):
    return vf.load_policy(CatchPolicy(gain), output="logits")


def changed_catch(brighter=0, pay=1, noise=0):
    """Another env under the same name."""

    def draw(self):
        stack = Catch._draw(self)
        stack[-1] += np.uint8(brighter) + np.random.default_rng().integers(noise + 1, size=stack[-1].shape, dtype="u1")
        return stack

    def step(self, action):
        obs, reward, *rest = Catch.step(self, action)
        return obs, pay * reward, *rest

    return type("Catch", (Catch,), {"_draw": draw, "step": step})


@pytest.mark.parametrize(
    ("gain", "env", "cause"),
    [(1.01, {}, "another policy"), (1.0, {"brighter": 1}, "another env"), (1.0, {"pay": 5}, "another env")],
)
def test_a_recording_goes_on_only_with_the_same_behaviour(tmp_path, gain, env, cause):
    record(catcher(), Catch, tmp_path, Budget(60), explore=0)
    with pytest.raises(vf.ForesightError, match=cause):
        record(catcher(gain), changed_catch(**env), tmp_path, Budget(60), explore=0)
    renamed = vf.load_policy(lambda frames: CatchPolicy()(frames), output="logits")
    assert len(record(renamed, changed_catch(), tmp_path, Budget(80), explore=0)) == 80


def test_an_env_that_never_repeats_itself_is_still_known(tmp_path):
    record(catcher(), changed_catch(noise=2), tmp_path, Budget(60))
    assert len(record(catcher(), changed_catch(noise=2), tmp_path, Budget(80))) == 80
    with pytest.raises(vf.ForesightError, match="another env"):
        record(catcher(), changed_catch(noise=2, brighter=9), tmp_path, Budget(90))


def test_training_goes_on_with_a_grown_recording_but_not_with_another(tmp_path):
    def train(recording, updates, gain=1.0):
        return train_predictor(recording, tmp_path / "run", Budget(updates), policy=catcher(gain))["updates"]

    day = record(catcher(), Catch, tmp_path / "day", Budget(100))
    train(day, 2)
    with pytest.raises(vf.ForesightError, match="another recording"):
        train(record(catcher(), changed_catch(brighter=9), tmp_path / "night", Budget(100)), 3)
    with pytest.raises(vf.ForesightError, match="another policy"):
        train(day, 3, gain=-1.0)
    assert train(record(catcher(), Catch, tmp_path / "day", Budget(150)), 3) == 3


def test_an_agent_does_not_go_on_as_if_from_other_weights(tmp_path):
    parent = shutil.copyfile(zoo.resolve("zoo:pong", "agent"), tmp_path / "parent")
    command = ["train-agent", "--env", "Pong", "--out", tmp_path / "run", "--init", parent, "--steps", 4]
    command += ["--set", "games=2", "--set", "replay=200"]
    shutil.copyfile(foresight(*command)["runs"][0]["agent"], parent)
    with pytest.raises(vf.ForesightError, match="other weights"):
        foresight(*command)


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["settings.py", "pay.txt"])
def test_an_audit_knows_what_its_factories_import_and_read(tmp_path, changed):
    """The imported module changes something that a short run does not show."""
    shutil.copy(ROOT / "tests/support.py", tmp_path)
    (tmp_path / "settings.py").write_text("LATER = 1\n")
    (tmp_path / "pay.txt").write_text("1")
    (tmp_path / "mine.py").write_text(
        "import gymnasium as gym, support\n"
        "def env():\n"
        "    import settings\n"
        "    return gym.wrappers.TransformReward(support.Catch(), lambda r: r * int(open('pay.txt').read()))\n"
    )
    code = "import support, visual_foresight as vf\nfrom visual_foresight.envs.pool import EnvPool\n"
    code += "from visual_foresight.evaluation.target import Target\n"
    code += "print(Target(support.catch_policy(), EnvPool('mine.py:env'), {}, {}).fingerprints)"

    def fingerprint():
        return subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True).stdout

    before = fingerprint()
    assert fingerprint() == before
    (tmp_path / changed).write_text({"settings.py": "LATER = 22\n", "pay.txt": "5"}[changed])
    assert fingerprint() != before


@pytest.mark.slow
def test_a_cell_is_known_by_the_code_and_not_the_version_alone(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("*.safetensors"))
    code = "from visual_foresight.evaluation.tasks import Task; print(Task('', print, {}).key)"

    def key():
        return subprocess.run([COMMAND[0], "-c", code], cwd=tmp_path / "src", capture_output=True, check=True).stdout

    before = key()
    with (tmp_path / "src/visual_foresight/attacks/gradient.py").open("a") as file:
        file.write("FIXED = True\n")
    assert key() != before


def listed(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_a_run_removes_its_own_files_and_no_others(tmp_path):
    work = WorkFolder(tmp_path / "g", {"recording": ["frames.bin"]})
    mine = {".git/HEAD", "notes.txt", "recording/notes.txt"}
    with work.claimed():
        for name in (*mine, "recording/frames.bin"):
            (work.path / name).parent.mkdir(exist_ok=True)
            (work.path / name).touch()
    assert listed(work.path) - {WORK_MARK} == mine


def test_a_recording_of_the_users_own_is_neither_extended_nor_removed(tmp_path):
    recording = record(catcher(), Catch, tmp_path / "g.work/recording", Budget(60))
    with pytest.raises(vf.ForesightError, match="already holds"):
        foresight("fit", *CATCH, "--steps", 100, "--out", tmp_path / "g")
    assert len(recording.open(recording.folder)) == 60


@pytest.mark.slow
def test_fit_keeps_an_input_that_a_killed_fit_left(tmp_path, catch_guard_file):
    recording = record(catcher(), Catch, tmp_path / "g.work/recording", Budget(3000)).folder
    (tmp_path / "g.work" / WORK_MARK).write_text("predictor recording")
    before = listed(recording)
    foresight(
        "fit", *CATCH[:2], "--from", recording, "--predictor", catch_guard_file, "--steps", 100, "--out", tmp_path / "g"
    )
    assert listed(recording) == before


@pytest.mark.slow
def test_pages_replace_no_file_of_the_users(tmp_path):
    shutil.unpack_archive(ROOT / "tests/released/formats-1.tar.xz", tmp_path)
    out = tmp_path / "paper"
    for name in ("audit.html", "demo.html", "tables/claims.csv", "files/draft.txt"):
        (out / name).parent.mkdir(exist_ok=True, parents=True)
        (out / name).write_text("mine")
    for command in (["report", tmp_path / "audit"], ["report", tmp_path / "study"], ["demo"], ["reproduce"]):
        with pytest.raises(vf.ForesightError, match=r"already|not written by"):
            foresight(*command, "--out", out)
    assert {(out / name).read_text() for name in listed(out) - {".lock"}} == {"mine"}
    foresight("report", tmp_path / "study", "--out", out, "--force")
    assert (out / "tables/claims.csv").read_text().startswith("claim,")
