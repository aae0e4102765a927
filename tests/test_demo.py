"""The demo as a new user meets it: installed outside the checkout, with no network, and read in a browser."""

import json
import os
import subprocess
import sys

import pytest
from browser import in_browser
from support import ROOT, foresight

import visual_foresight as vf

OFFLINE_COMMAND = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("no network")

sys.addaudithook(refuse)
import visual_foresight.cli
assert visual_foresight.__file__.startswith(sys.argv.pop(1))
visual_foresight.cli.main()
"""


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", "--no-build-isolation"], check=True
    )


def run_installed(target, folder, *arguments):
    assert (target / "bin/foresight").exists()
    command = [sys.executable, "-c", OFFLINE_COMMAND, str(target), "demo", "--json", *arguments]
    environment = os.environ | {"PYTHONPATH": str(target)}
    return json.loads(subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", ROOT, "--wheel-dir", folder)
    (wheel,) = folder.glob("*.whl")
    assert wheel.stat().st_size < 35e6
    pip("install", wheel, "--target", folder / "installed")
    return folder, run_installed(folder / "installed", folder)


def test_the_demo_plays_the_games_that_evaluate_does(tmp_path, pong, pong_policy):
    document = foresight("demo", "--out", tmp_path, "--max-steps", 130, "--seed", 3)
    plays, clips = document["plays"], document["clips"].values()
    assert [next(iter(each["guarded"]["causes"]["steps"])) for each in clips] == ["patch", "shift", "delay"]
    assert plays["clean"] == vf.evaluate(pong_policy, pong, episodes=1, seed=3, max_steps=130)
    assert plays["attacked"]["attack"]["attacked_steps"] == plays["guarded"]["attack"]["attacked_steps"] == 130
    assert foresight("info", tmp_path / "demo.json")["plays"] == plays
    assert "cut at step 130" in (tmp_path / "demo.html").read_text()


@pytest.mark.slow
def test_from_a_wheel_the_attack_hurts_and_the_guard_helps(from_wheel):
    scores = {name: play["mean_return"] for name, play in from_wheel[1]["plays"].items()}
    assert scores["attacked"] < -15
    assert min(scores["clean"], scores["guarded"]) > 0


@pytest.mark.slow
def test_from_a_git_url(tmp_path):
    pip("install", f"git+{ROOT.as_uri()}", "--target", tmp_path / "installed")
    assert run_installed(tmp_path / "installed", tmp_path, "--max-steps", "50")["plays"]["guarded"]["steps"] == [50]


@pytest.mark.slow
def test_the_page_works_in_a_browser_and_asks_for_nothing_else(from_wheel):
    folder, result = from_wheel
    with in_browser(folder / result["page"]) as page:
        page.wait_for_function("document.getElementById('time').valueAsNumber > 2")

        def screens(step):
            page.fill("#time", str(step))
            return page.eval_on_selector_all("canvas", "all => all.map(canvas => canvas.toDataURL())")

        earlier, later = screens(100), screens(300)
        assert len(set(earlier) | set(later)) >= 9
        assert all(before != after for before, after in zip(earlier, later, strict=True))
        assert (page.inner_text("#step"), page.inner_text("#play")) == ("step 300", "Play")
        screens(100)
        patch, moved, late = page.locator(".message").all_inner_texts()
        assert patch.startswith("patch of about")
        assert (moved, late) == ("camera moved 2 px down, 1 px right; corrected", "picture 3 steps late; corrected")
        assert page.eval_on_selector(".chart img", "chart => chart.naturalWidth") > 0
        for name, play in result["plays"].items():
            assert float(page.inner_text(f"#final-{name}")) == play["mean_return"]
