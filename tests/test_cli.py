import json
import subprocess
import sys

import pytest
from support import COMMAND

from visual_foresight.cli import main

EVALUATE = "evaluate --policy zoo:pong --env"


def run(monkeypatch, capsys, line):
    monkeypatch.setattr(sys, "argv", ["foresight", *line.split()])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code, *capsys.readouterr()


def test_help_does_not_import_torch():
    done = subprocess.run([COMMAND[0], "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "train-agent" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "gymnasium"}


def test_json_is_alone_on_standard_output():
    line = f"{EVALUATE} Pong --episodes 1 --max-steps 20 --json"
    done = subprocess.run([*COMMAND, *line.split()], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["returns"] == [0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{EVALUATE} Pnog", "Unknown game 'Pnog'. Did you mean Pong"),
        (f"{EVALUATE} Seaquest", "policy has 6 actions, but the env has 18"),
        (f"{EVALUATE} SpaceInvaders --guard zoo:pong", "made for Pong, not SpaceInvaders"),
        (f"{EVALUATE} Pong --attack fgsm --eps 8", "Did you mean 8/255?"),
        (f"{EVALUATE} Pong --attack fsgm", "Did you mean fgsm?"),
        (f"{EVALUATE} Pong --attack fgsm --ratio 50", "ratio must be between 0 and 1"),
        (f"{EVALUATE} Pong --attack fgsm --attack-steps 5", "fgsm takes no steps"),
        (f"{EVALUATE} Pong --eps 1/255", "Add --attack"),
        (f"{EVALUATE} Pong --detection", "needs a guard and an attack"),
        (f"{EVALUATE} Pong --episodes 0", "episodes must be above 0"),
        (f"{EVALUATE} Pong --seed -1", "seed must be between"),
        (f"{EVALUATE} Pong --guard nowhere.guard", "No such file: nowhere.guard"),
        (f"{EVALUATE} Pong --device tpu", "Device 'tpu' is not available"),
        ("fit --policy zoo:pong --from log.npz --out g --sticky 0", "A log is read as it was played"),
        ("fit --policy zoo:pong --from log.npz --out g --explore 0.1", "it records none"),
        ("fit --policy zoo:pong --env Pong --predictor zoo:pong --out g --explore 0.1", "it records none"),
        ("train-agent --env Pong --out run", "Give a budget"),
        ("train-predictor --recording . --out run", "is not a recording"),
        ("calibrate --policy zoo:pong --env Pong --predictor zoo:pong --out g --rate 5", "false-alarm rate"),
        ("fit --policy zoo:pong --env Seaquest --out g", "policy has 6 actions, but the env has 18"),
        (f"{EVALUATE} Pong --attack pgd --aware", "needs a guard"),
        (f"{EVALUATE} Pong --policy zoo:seaquest", "evaluate takes one --policy, but it is given 2 times"),
        (f"{EVALUATE} Pong --attack fgsm --eps 1/255 --eps=8/255", "takes one --eps"),
        (f"{EVALUATE} Seaquest", "full_action_space"),
        ("demo Breakout", "No guard is shipped as zoo:breakout"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_2(monkeypatch, capsys, tmp_path, line, cause):
    monkeypatch.chdir(tmp_path)
    code, out, err = run(monkeypatch, capsys, line)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (
            f"{EVALUATE} Pong --guard zoo:pong --attack cw --ratio 0.5 --detection --episodes 2 --max-steps 9",
            "undefined",
        ),
        ("calibrate --policy zoo:pong --env Pong --predictor zoo:pong --out g --steps 20", "Too little play"),
        ("record --policy zoo:pong --env Pong --out r --steps 21", "r holds 21 steps"),
        (
            f"{EVALUATE} Pong --attack noise --eps 8/255 --episodes 1 --max-steps 2",
            "No sticky actions\nActions: greedy\nAttack: noise at 8/255",
        ),
        ("info zoo:pong", "foresight train-agent"),
    ],
)
def test_plain_output(monkeypatch, capsys, tmp_path, line, shown):
    monkeypatch.chdir(tmp_path)
    code, out, _ = run(monkeypatch, capsys, line)
    assert code == 0
    assert shown in out
