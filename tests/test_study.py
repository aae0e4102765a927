import csv
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import torch
from browser import in_browser
from support import ROOT, foresight, kill_when

import visual_foresight as vf
from visual_foresight import zoo
from visual_foresight.core import statistics
from visual_foresight.core.errors import SettingError
from visual_foresight.core.protocols import NO_DEFENCE
from visual_foresight.envs.pool import EnvPool
from visual_foresight.evaluation import runner as runner_module
from visual_foresight.evaluation.run import Run, observe
from visual_foresight.evaluation.runner import Runner
from visual_foresight.evaluation.tasks import Artifact, Store, Task
from visual_foresight.evaluation.workers import workers
from visual_foresight.fitting.predictor import FEWEST_HELD_OUT
from visual_foresight.paper import measuring
from visual_foresight.paper import training as study_training
from visual_foresight.paper.baselines import Detectors
from visual_foresight.paper.design import SCALES, read_design
from visual_foresight.paper.detectors import DropoutUncertainty, squeezed
from visual_foresight.paper.reproduce import run_study
from visual_foresight.policies.dqn import DQN, load_agent
from visual_foresight.predictors.stored import load_predictor
from visual_foresight.report.study import write_study_report
from visual_foresight.report.study_tables import claims_table


def test_the_median_is_scipys():
    stacks = torch.rand(2, 3, 9, 11, generator=torch.Generator().manual_seed(0))
    assert np.array_equal(squeezed(stacks), scipy.ndimage.median_filter(stacks, size=(1, 1, 2, 2)))


def test_dropout_uncertainty_is_the_variance_of_the_networks_own_dropout(pong_play, pong_policy):
    network, stack = DQN(6, 0.2), torch.from_numpy(pong_play[0][90])[None] / 255
    network.load_state_dict(pong_policy.network.state_dict())
    context = type("StepContext", (), {"delivered": stack})
    with torch.no_grad(), torch.random.fork_rng():
        torch.manual_seed(0)
        ours = DropoutUncertainty(vf.load_policy(network, output="q_values"), 600)(context)
        assert float(ours) == pytest.approx(
            float(network.train()(stack.expand(600, -1, -1, -1)).var(0).mean()), rel=0.2
        )
    with pytest.raises(vf.ForesightError, match="no dropout"):
        DropoutUncertainty(pong_policy, 30)


def test_a_snapshot_of_a_predictor_joins_the_policy_on_its_device(pong_guard):
    detectors = Detectors(vf.Guard.load("zoo:pong"), None)
    detectors._guard.core.policy = replace(pong_guard.policy, device=torch.device("meta"))
    snapshot = load_predictor(zoo.resolve("zoo:pong", "guard"))[0]
    assert detectors.detector("paper", 1.0, predictor=snapshot).initial_state(1).frames.is_meta


@pytest.mark.slow
def test_a_defence_whose_softmax_saturates_is_warmed_until_it_can_alarm(pong_guard):
    detectors = Detectors(pong_guard, None)
    calibration, cold = study_training.Calibration(detectors, EnvPool("Pong", 0.25), 1000), 1e-3
    assert calibration.threshold("squeezing", cold, 0.1) == pytest.approx(2)

    temperature, threshold = calibration.able_to_alarm("squeezing", cold, 0.1)
    guard = detectors.detector("squeezing", temperature, threshold)
    games = {"episodes": 3, "seed": 200, "max_steps": 300}
    seen, _ = observe(Run(guard.policy, calibration.pool, observers={"it": guard}, **games))
    assert 0.02 < (np.concatenate(seen["it"])["score"] > threshold).mean() < 0.3


def test_the_dropout_agent_keeps_its_parents_recipe(tmp_path):
    parent = {"policy": zoo.resolve("zoo:freeway", "agent")}
    study_training.agent({"game": "Freeway", "seed": 0, "steps": 12, "dropout": 0.2}, parent, tmp_path)
    used = load_agent(tmp_path / "agent.safetensors")[1]["training"]["settings"]
    assert (used["dropout"], used["final_gamma"], used["gap_weight"]) == (0.2, 0.99, 0)


@pytest.mark.parametrize("game", ["Freeway", "Pong"])  # their parents played 12 and 24 games at once
def test_every_dropout_agent_gets_the_same_updates_for_its_steps(game, tmp_path):
    parent = {"policy": zoo.resolve(f"zoo:{game.lower()}", "agent")}
    study_training.agent({"game": game, "seed": 0, "steps": 12, "dropout": 0.2}, parent, tmp_path)
    assert load_agent(tmp_path / "agent.safetensors")[1]["training"]["settings"]["games"] == 12


@pytest.mark.slow
def test_figure_7_measures_every_snapshot_on_the_same_frames(tmp_path):
    settings = {"game": "Pong", "kind": "compact", "updates": 8, "recorded_steps": 900, "snapshots": True}
    made = study_training.network(settings, {"policy": zoo.resolve("zoo:pong", "agent")}, tmp_path)
    errors = [load_predictor(tmp_path / name)[2]["training"]["held_out"] for name in made["files"]]
    assert len({each["mse"] for each in errors}) == 6
    assert len({(each["frames"], each["copy_last_frame_mse"]) for each in errors}) == 1
    assert errors[0]["frames"] > FEWEST_HELD_OUT


def test_a_harmless_attack_is_told_from_a_missed_one(pong_policy):
    core = vf.Guard.load("zoo:pong", pong_policy).core
    observers = {"restoring": core, "watching": replace(core, monitor=True)}
    attacker = vf.Attacker("fgsm", 0.003, ratio=0.5, surface="stack")
    plan = Run(core.policy, EnvPool("Pong"), NO_DEFENCE, attacker, 1, 0, 80, detection=True, observers=observers)
    found = {name: measuring._changed_actions(log) for name, (log,) in observe(plan)[0].items()}
    assert found["watching"] == {"changed_on_positives": 1, "changed_on_negatives": 0}
    assert found["restoring"]["changed_on_positives"] < 0.5


def test_a_precision_recall_curve():
    attacked, fooled = np.array([1, 0, 1, 0, 1]) > 0, np.array([1, 0, 1, 0, 0]) > 0
    curve = statistics.precision_by_recall(np.array([4, 3, 2, 1, 9]), attacked, fooled)
    assert curve.tolist() == pytest.approx([1] * 13 + [2 / 3] * 13)


ORDER = count()


def write(settings, inputs, work):
    if settings.get("fails"):
        raise SettingError("as asked")
    if (mark := Path(settings.get("dies_once", os.devnull))).name == "mark" and not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    work.mkdir(parents=True, exist_ok=True)
    (work / "text").write_text("".join(path.read_text() for path in inputs.values()) + settings["text"])
    return {"files": ["text"], "text": (work / "text").read_text(), "at": next(ORDER)}


def run(folder, tasks, jobs=1, **settings):
    with workers(jobs) as chosen:
        runner = Runner(Store(folder), chosen)
        runner.run("Testing", tasks, **settings)
    return [runner.result(task) for task in tasks], runner.failures


def test_a_cell_runs_again_only_if_its_settings_or_files_changed(tmp_path):
    def chain(text):
        first = Task("first", write, {"text": "b"}, {"weights": tmp_path / "weights"})
        return [Task("second", write, {"text": text}, {"earlier": Artifact(first, "text")}), first]

    (tmp_path / "weights").write_text("a")
    before, _ = run(tmp_path, chain("c"))
    assert before[0]["text"] == "abc"
    assert run(tmp_path, chain("c"))[0] == before
    changed, _ = run(tmp_path, chain("d"))
    assert (changed[0]["text"], changed[1]) == ("abd", before[1])
    (tmp_path / "weights").write_text("x")
    assert run(tmp_path, chain("c"))[0][0]["text"] == "xbc"


def test_a_failed_cell_takes_only_those_that_need_it(tmp_path):
    bad = Task("bad", write, {"fails": True})
    results, failures = run(
        tmp_path,
        [Task("after", write, {"text": ""}, {"a": Artifact(bad, "text")}), Task("apart", write, {"text": "z"})],
    )
    assert [result and result["text"] for result in results] == [None, "z"]
    assert failures == [{"cell": "bad", "error": "as asked"}, {"cell": "after", "error": "it needs bad, which failed"}]


def test_costly_cells_run_first_and_count_for_more_progress(tmp_path, monkeypatch):
    shares = []
    monkeypatch.setattr(runner_module, "progress", lambda label: nullcontext(lambda share, note: shares.append(share)))
    tasks = [Task(text, write, {"text": text}) for text in ("a", "bbb")]
    (short, long), _ = run(tmp_path, tasks, cost=lambda task: len(task.label))
    assert long["at"] < short["at"]
    assert shares == [0.75, 1]


@pytest.mark.slow
def test_a_killed_local_worker_loses_nothing(tmp_path):
    tasks = [Task(text, write, {"text": text, "dies_once": str(tmp_path / "mark")}) for text in "abc"]
    results, failures = run(tmp_path, tasks, jobs=2)
    assert ([result["text"] for result in results], failures) == (list("abc"), [])
    assert (tmp_path / "mark").exists()


@pytest.mark.slow
def test_ctrl_c_spares_a_worker_that_is_still_starting(tmp_path):
    with workers(2) as chosen:
        future = chosen.submit(Task("a", write, {"text": "a"}), {}, tmp_path)
        while not future.done():
            for child in multiprocessing.active_children():
                os.kill(child.pid, signal.SIGINT)
            time.sleep(0.05)
        assert future.result().result["text"] == "a"


@pytest.mark.parametrize(
    "data",
    [
        b'scale = "smoke"\ngames = ["MsPacman"]\neps = "1/255"\nruns = 3\n',
        b'scale = "smoke"\ngames = ["MsPacman"]\nEps = 1/255  # one level\nruns = 3\n',
        b'\xef\xbb\xbfScale = "Smoke"\r\nGAMES = "ms_pacman"\r\neps = 0.0039\r\nruns = 3.0',
        'scale = "smoke"\r\ngames = ["ALE/MsPacman-v5"]\r\neps = " 1 / 255"\r\nruns = 3\r\n'.encode("utf-16"),
    ],
)
def test_a_study_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "my stüdy.toml").write_bytes(data)
    design = read_design("standard", tmp_path / "my stüdy.toml")
    assert (design.games, design.eps, design.runs, design.burst) == (("MsPacman",), 1 / 255, 3, SCALES["smoke"].burst)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gmaes = []", "Did you mean games"),
        ("runs = 2.5", "runs needs a whole number"),
        ("runs = true", "runs needs a whole number"),
        ("runs = inf", "runs needs a whole number"),
        ("baselines = 0", "baselines needs true or false"),
        ("eps = 8", "8/255"),
        ("runs = 1\nRuns = 2", "twice"),
        ("games = [1]", "text in quotes"),
        ("attacks = ['stealth']", "know of none"),
        ("agents = 9000\nagent_steps = 1", "limit is 100,000"),
        ("figures = [4, 8]", "between 4 and 7"),
        ("victims = 'drop out'", "Did you mean dropout"),
        ("games = [", "Invalid"),
        ("", "sets nothing"),
    ],
)
def test_a_wrong_study_file_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(vf.ForesightError, match=rf"study\.toml.*{cause}"):
        read_design("standard", tmp_path / "study.toml")


def test_the_papers_scale_gives_its_cost_and_does_nothing(tmp_path):
    assert foresight("reproduce", "--scale", "paper", "--out", tmp_path / "out", "--dry-run")["core_hours"] > 1000
    assert not list(tmp_path.iterdir())


def test_a_study_of_one_figure_has_only_the_cells_that_it_needs(tmp_path):
    def plan(text):
        (tmp_path / "study.toml").write_text(text)
        return run_study(read_design("smoke", tmp_path / "study.toml"), tmp_path / "out", dry_run=True)

    assert plan("figures = 5")["cells"] == 3  # the autoencoder, the tuning and the timeline
    assert plan("figures = 7")["cells"] == 4  # the predictor, foresight's tuning and two surfaces
    assert plan("figures = 7\nmax_steps = 2000\nruns = 99") == plan("figures = 7\nmax_steps = 1000\nruns = 99")
    with pytest.raises(SettingError, match="measures nothing"):
        plan("figures = 5\ngames = 'Seaquest'")
    assert plan("victims = 'dropout'")["cells"] == 4  # the agent, its tuning and two surfaces
    assert plan("victims = 'usual'")["cells"] == plan("runs = 2")["cells"] - 4
    with pytest.raises(SettingError, match="need the usual victim"):
        plan("figures = 6\nvictims = 'dropout'")


@pytest.mark.slow
def test_a_study_without_baselines_repeats_the_results_that_depend_on_the_predictor(smoke, tmp_path):
    (tmp_path / "study.toml").write_text("scale = 'smoke'\nbaselines = false\nvictims = 'usual'\nfigures = [4, 5, 6]")
    foresight("reproduce", "--study", tmp_path / "study.toml", "--out", tmp_path / "out", "--jobs", 1)
    part, wanted = json.loads((tmp_path / "out/study.json").read_text()), []
    for result in smoke[1]["results"]:
        if result.get("victim") == "usual":
            kept = {name: result["detectors"][name] for name in ("paper", "copy_last_frame", "default")}
            wanted.append(result | {"detectors": kept})
        elif result["figure"] == "timeline" or result.get("defence") in ("paper", "paper_random", "default"):
            wanted.append(result)
    assert part["results"] == wanted
    assert [each["cell"] for each in part["preparation"]] == ["foresight tuning Pong 0"]


def study_of(victim, precisions):
    """Figure 4 in MsPacman, with made-up figures."""
    figures = dict.fromkeys(("chance_level", "recall", "alarms_on_negatives", "positives", "negatives"), 1)
    results = [
        {"figure": "detection", "game": "MsPacman", "attack": attack, "surface": "stack", "victim": victim}
        | {
            "distinct_games": 1,
            "detectors": {k: figures | {"average_precision": v, "by_game": []} for k, v in precisions.items()},
        }
        for attack in ("fgsm", "bim", "cw")
    ]
    return {"design": asdict(replace(SCALES["standard"], games=("MsPacman",))), "results": results}


def test_beating_one_baseline_does_not_decide_the_claim_about_all_three(tmp_path):
    study = study_of("dropout", {"paper": 0.9, "dropout_30": 0.6})
    claim = write_study_report(study | {"version": "0", "failures": []}, tmp_path)["claims"][0]
    assert (claim["holds"], claim["here"]) == ("undecided", "it wins 3 of 3 contests, and 9 are not measured")


def test_games_that_are_lost_alike_are_named_together():
    study = study_of("usual", {"paper": 0.8, "squeezing": 0.7, "autoencoder_error": 0.9, "autoencoder_divergence": 0.9})
    study["results"][-1]["detectors"]["autoencoder_error"]["average_precision"] = 0.5
    results = [result | {"game": game} for result in study["results"] for game in ("MsPacman", "Pong")]
    assert claims_table(study | {"results": results})[0]["here"] == (
        "it wins 8 of 18 contests, and not against autoencoder_divergence (bim, cw, fgsm) in MsPacman, Pong; "
        "autoencoder_error (bim, fgsm) in MsPacman, Pong"
    )


def test_the_papers_mean_precision_is_decided_only_on_all_of_its_games():
    study = study_of("usual", {"paper": 0.8})

    def claim(games, precision):
        for result in study["results"]:
            result.get("detectors", {}).get("paper", {})["average_precision"] = precision
        results = [result | {"game": game} for result in study["results"] for game in games]
        return claims_table(study | {"results": results})[1]

    every = SCALES["standard"].games
    assert (claim(every, 0.92)["holds"], claim(every, 0.9)["holds"]) == ("yes", "no")
    assert claim(["MsPacman"], 0.92)["holds"] == "undecided"
    assert claim(["MsPacman"], 0.92)["here"] == "0.920 on 3 of 15 pairs of game and attack (the paper: 0.84)"


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    """It is killed in the middle of training and then stopped with Ctrl-C. On Ray, it runs in one go."""
    out = tmp_path_factory.mktemp("smoke")
    command = ["reproduce", "--scale", "smoke", "--out", out, "--jobs", 2]
    kill_when(lambda: any(out.glob("work/*/run/checkpoint.safetensors")), *command)
    code, messages = kill_when(lambda: len(list(out.glob("cells/*.json"))) >= 6, *command, ctrl_c=True)
    assert code == 130
    assert messages.splitlines()[-1].startswith("Stopped.")
    assert "Traceback" not in messages
    early = {path: path.stat().st_mtime_ns for path in out.glob("cells/*.json")}
    foresight(*command)
    assert {path: path.stat().st_mtime_ns for path in early} == early
    return out, json.loads((out / "study.json").read_text())


@pytest.mark.slow
def test_the_smoke_study_has_every_figure_and_agrees_with_evaluate(smoke, tmp_path):
    out, study = smoke
    assert study["failures"] == []
    prepared = {each["cell"]: each for each in study["preparation"]}
    assert set(prepared["dropout tuning Pong 0"]["thresholds"]) == {"paper", "dropout_10", "dropout_20", "dropout_30"}
    snapping, raw = (prepared[f"{name} Pong 0"]["thresholds"]["paper"] for name in ("tuning", "Figure 7 tuning"))
    assert snapping != raw
    foresight("report", out / "study.json", "--out", tmp_path)
    for name in ["report.html", *(f"figures/figure{number}.{kind}" for number in "4567" for kind in ("svg", "pdf"))]:
        assert (tmp_path / name).read_bytes() == (out / name).read_bytes()
    with in_browser(out / "report.html") as page:
        assert page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth > 0)") == [True] * 4
    with (out / "tables/detection.csv").open() as file:
        rows = {(row["surface"], row["victim"], row["detector"]): row for row in csv.DictReader(file)}
    assert len(rows) == 2 * (7 + 4)
    setting = {"guard": vf.Guard.load("zoo:pong"), "attacker": vf.Attacker("fgsm", 0.003, ratio=0.5, surface="stack")}
    games = {"episodes": 2, "max_steps": 130, "seed": study["design"]["seed"]}
    alone = vf.evaluate("zoo:pong", "Pong", detection=True, **games, **setting)["detection"]
    assert int(rows["stack", "usual", "squeezing"]["positives"]) == alone["positives"]


@pytest.mark.slow
def test_a_title_stays_text(smoke, tmp_path):
    title = '<script>document.title = "run"</script> & =1+1 é'
    (tmp_path / "study.json").write_text(json.dumps(smoke[1] | {"design": smoke[1]["design"] | {"title": title}}))
    foresight("report", tmp_path)
    with in_browser(tmp_path / "report.html") as page:
        assert page.inner_text("h1") == title


@pytest.mark.slow
def test_a_claim_that_does_not_hold_is_reported_as_such(smoke):
    study = json.loads(json.dumps(smoke[1]))

    def first_claim(papers):
        for result in study["results"]:
            for name, found in result.get("detectors", {}).items():
                found["average_precision"] = papers if name == "paper" else 0.8
        return claims_table(study)[0]["holds"]

    assert (first_claim(0.9), first_claim(0.7)) == ("yes", "no")


@pytest.mark.slow
def test_a_two_node_ray_cluster_with_a_killed_worker_gives_the_local_results(smoke, tmp_path):
    isolated = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else []), sys.executable]
    study = ["reproduce", "--scale", "smoke", "--out", "out"]
    subprocess.run([*isolated, ROOT / "tests/ray_cluster.py", *study], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "out/study.json").read_text()) == smoke[1]
