"""A real disk that fills up or turns read-only, mounted where only the test sees it."""

import os
import shlex
import subprocess

import pytest
from support import CATCH, COMMAND

from visual_foresight.logs.recording import Recording

pytestmark = pytest.mark.slow


def on_a_small_disk(folder, size, script):
    """Runs in `folder/disk`, and leaves a copy of it in `folder/after`. Gives the exit codes and the errors."""
    (folder / "disk").mkdir()
    prelude = f"""
        mount -t tmpfs -o size={size} tmpfs disk && cd disk || exit
        foresight() {{ {shlex.join(COMMAND)} "$@" >/dev/null; echo $?; }}
    """
    isolated = ["unshare", "--mount", *(["--map-root-user"] if os.getuid() else [])]
    command = [*isolated, "sh", "-c", f"{prelude}\n{script}\ncp -r . ../after"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout.split(), [line for line in done.stderr.splitlines() if line.startswith("error:")]


def test_a_recording_that_fills_the_disk_keeps_its_games_and_goes_on(tmp_path):
    record = f"foresight record {shlex.join(CATCH)} --out frames --steps 1000"
    codes, (error,) = on_a_small_disk(
        tmp_path, "200k", f"{record}; cp -r frames ../kept; mount -o remount,size=9m .; {record}"
    )
    assert codes == ["2", "0"]
    assert "Cannot write frames" in error
    assert "No space left" in error
    kept, whole = Recording.open(tmp_path / "kept"), Recording.open(tmp_path / "after/frames")
    assert 300 < len(kept) < len(whole) == 1000
    assert (whole.frames[: len(kept)] == kept.frames).all()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("cat /dev/zero >filler", "No space left"), ("mount -o remount,ro .", "Read-only")],
    ids=["full", "read-only"],
)
def test_every_long_command_names_the_fault_and_leaves_what_was_there(tmp_path, catch_guard_file, fault, cause):
    catch, guard = shlex.join(CATCH), shlex.quote(str(catch_guard_file))
    commands = [
        f"fit {catch} --out old.guard --force --steps 100",
        "train-agent --env Pong --out agent --steps 24 --set games=2",
        f"audit {catch} --guard {guard} --out audit --jobs 1",
        "reproduce --scale smoke --out study --jobs 1",
    ]
    script = ["echo before >old.guard", fault, *(f"foresight {command}" for command in commands)]
    codes, errors = on_a_small_disk(tmp_path, "100k", "\n".join(script))
    assert codes == ["2"] * len(commands)
    assert [cause in error for error in errors] == [True] * len(commands)
    assert (tmp_path / "after/old.guard").read_text() == "before\n"
