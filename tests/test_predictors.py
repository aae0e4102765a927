import numpy as np
import pytest
import torch
from support import CATCH, Catch, CatchPolicy, foresight, kill_when, rearranged

import visual_foresight as vf
from visual_foresight.core.files import load_tensors
from visual_foresight.core.progress import Budget
from visual_foresight.core.spec import Spec
from visual_foresight.evaluation.record import record
from visual_foresight.fitting.adversarial import AdversarialTraining
from visual_foresight.fitting.optimisers import descend, orthogonalised
from visual_foresight.fitting.predictor import train_predictor
from visual_foresight.fitting.schedules import SCHEDULES, with_noise
from visual_foresight.logs.windows import Batch, split
from visual_foresight.predictors.stored import build_predictor, load_predictor


def test_the_compact_predictor_learns_a_game_and_its_actions(catch_guard_file):
    errors = foresight("info", catch_guard_file)["training"]["held_out"]
    assert errors["mse"] < errors["copy_last_frame_mse"] / 5
    assert errors["mse"] < errors["wrong_actions_mse"] / 3


def test_the_compact_predictor_takes_colour_and_odd_sizes():
    predictor = build_predictor("compact", Spec((2, 17, 30, 3), 5))
    assert predictor(torch.rand(2, 12, 17, 30), torch.zeros(2, 4, dtype=torch.long)).shape == (2, 3, 17, 30)


def test_the_papers_network_has_its_size_and_reads_the_last_action():
    predictor = build_predictor("paper", Spec((4, 84, 84), 6))
    assert sum(parameter.numel() for parameter in predictor.parameters()) == pytest.approx(17.9e6, rel=0.005)
    frames = torch.rand(1, 4, 84, 84).repeat(3, 1, 1, 1)
    same, older_differs, last_differs = predictor(frames, torch.tensor([[0, 0, 0, 0], [1, 1, 1, 0], [0, 0, 0, 1]]))
    assert torch.allclose(same, older_differs, atol=1e-5)
    assert not torch.allclose(same, last_differs, atol=1e-3)
    with pytest.raises(vf.ForesightError, match="84x84"):
        build_predictor("paper", Spec((4, 64, 64), 6))


def test_the_papers_curriculum():
    phases = [SCHEDULES["paper"].phase(used) for used in (0, 0.5, 0.99)]
    assert phases == [(1, 1e-4, 32), (3, 1e-5, 8), (5, 1e-5, 8)]


def test_later_steps_are_predicted_from_earlier_predictions():
    def add_action(frames, actions):
        return frames[:, -1:] + actions[:, -1]

    add_action.history = 2
    batch = Batch(torch.zeros(1, 2, 1, 1), torch.tensor([[9, 1, 2, 3]]), torch.zeros(1, 3, 1, 1, 1), ())
    _, error = SCHEDULES["paper"].loss(add_action, batch, np.random.default_rng(0))
    assert error == pytest.approx((1**2 + 3**2 + 6**2) / 3)


@pytest.mark.slow
def test_the_papers_network_trains_and_becomes_a_guard(tmp_path, pong_recording, pong_policy, pong):
    run = foresight(
        "train-predictor", "--recording", pong_recording.folder, "--out", tmp_path, "--kind", "paper", "--steps", 3
    )
    assert run["held_out"]["mse"] < run["snapshots"][0]["mse"]
    assert "little better than copying" in run["problems"][0]
    assert 0 < vf.calibrate(pong_policy, pong, run["predictor"], steps=20).file.presets["paper"].threshold < 2


@pytest.mark.slow
def test_a_killed_run_ends_as_one_that_never_stopped(tmp_path, catch_policy):
    recording = record(catch_policy, Catch(), tmp_path / "recording", Budget(400))

    def command(name):
        out = ["--out", tmp_path / name, "--checkpoint-seconds", 0.05]
        return ["train-predictor", "--recording", recording.folder, "--steps", 160, *out, *CATCH[:2]]

    def updates():
        path = tmp_path / "killed/checkpoint.safetensors"
        return load_tensors(path)[0]["tally"]["updates"] if path.exists() else 0

    kill_when(lambda: updates() > 125, *command("killed"))
    assert updates() < 160  # in the second stage, whose streams have a state
    resumed, unbroken = foresight(*command("killed")), foresight(*command("unbroken"))
    assert resumed["held_out"] == unbroken["held_out"]
    assert [snapshot["updates"] for snapshot in resumed["snapshots"]] == [10, 20, 30, 40, 80]
    assert load_predictor(tmp_path / "killed" / resumed["snapshots"][0]["file"])[2]["training"]["updates"] == 10


def test_a_run_that_diverges_stops_and_keeps_its_checkpoint(tmp_path, catch_policy, monkeypatch):
    recording = record(catch_policy, Catch(), tmp_path / "recording", Budget(200))
    monkeypatch.setattr(type(SCHEDULES["flow"]), "rate", lambda *_: 1e12)
    with pytest.raises(vf.ForesightError, match="diverged"):
        train_predictor(recording, tmp_path / "run", Budget(100))
    assert all(each.isfinite().all() for each in load_tensors(tmp_path / "run/checkpoint.safetensors")[1].values())


@pytest.mark.slow
def test_hardening_teaches_the_corrector_to_undo_noise(tmp_path):
    """The predictor stays untrained, so that no sprite is predicted. Sprites of one pixel would give no shade away."""
    env = rearranged(Catch(), lambda stack: stack.repeat(4, 1).repeat(4, 2))
    policy = vf.load_policy(lambda batch: CatchPolicy()(batch[:, :, ::4, ::4]), output="logits")
    recording, schedule, rng = (
        record(policy, env, tmp_path, Budget(500)),
        SCHEDULES["compact"],
        np.random.default_rng(0),
    )
    torch.manual_seed(0)
    predictor = build_predictor("compact", recording.spec).requires_grad_(False)
    predictor.background.fill_(40 / 255)
    optimiser = schedule.optimiser(predictor.corrector.requires_grad_())
    hardening = AdversarialTraining(predictor, recording.spec, split(recording)[0], None)
    for update in range(600):
        descend(optimiser, hardening.loss(update, schedule, rng)[0], schedule.rate(update / 600, update + 1))

    frame = torch.from_numpy(env.reset(seed=0)[0][None, -1:]) / 255
    sprites = frame > 0.5
    corrected = predictor.correct(frame.where(~sprites, with_noise(frame, 8 / 255, rng)), predictor.background[None])
    assert (corrected - frame)[sprites].square().mean().sqrt() < 5 / 255


@pytest.mark.parametrize("size", [1, 1e-24])
def test_muon_evens_out_singular_values(size):
    matrix = torch.randn(8, 30, generator=torch.Generator().manual_seed(0)) * torch.logspace(-1.5, 0, 8)[:, None]
    values = torch.linalg.svdvals(orthogonalised(matrix * size))
    assert 0.6 < values.min() <= values.max() < 1.25


def test_the_papers_network_learns_the_same_in_mixed_precision(pong_recording):
    """It is used on GPUs alone, so the CPU's own bfloat16 stands in here."""
    torch.manual_seed(0)
    network, windows = build_predictor("paper", pong_recording.spec), split(pong_recording)[0]
    batch = windows.batch(np.array([30]), 4, 1, torch.device("cpu"))
    network.background.copy_(batch.past[:, 0])
    found = []
    for enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            loss, error = SCHEDULES["paper"].loss(network, batch, np.random.default_rng(0))
        found.append((error, torch.autograd.grad(loss, network.encoder[0].weight)[0].flatten()))
    (error, gradient), (mixed_error, mixed_gradient) = found
    assert 0 < abs(mixed_error / error - 1) < 0.01
    assert torch.cosine_similarity(gradient, mixed_gradient, dim=0, eps=1e-30) > 0.98
