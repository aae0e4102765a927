"""A caller's torch modes, and gradients that mislead, change no result in silence."""

import threading
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from support import CATCH, Catch, CatchPolicy, foresight

import visual_foresight as vf
from visual_foresight.core.devices import FULL_PRECISION

MODES = [torch.no_grad, torch.inference_mode, partial(torch.autocast, "cpu", torch.bfloat16)]
IDS = ["no_grad", "inference_mode", "autocast"]


def own_fgsm(context):
    pixels = context.clean.clone().requires_grad_()
    context.gain("worst")(pixels).sum().backward()
    return context.clean + context.eps * pixels.grad.sign()


@pytest.mark.parametrize("mode", MODES, ids=IDS)
@pytest.mark.parametrize("attack", ["pgd", own_fgsm])
def test_an_attack_gives_the_same_result_in_any_mode(mode, attack, pong):
    def measured(within):
        with within():
            guard = vf.Guard.load("zoo:pong")
            attacker = vf.Attacker(attack, "8/255", aware=True, **{"steps": 2} if attack == "pgd" else {})
            return vf.evaluate(guard.policy, pong, guard=guard, attacker=attacker, episodes=1, max_steps=6)

    usual = measured(nullcontext)
    assert usual["attack"]["altered_steps"] == 6
    assert measured(mode) == usual


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::visual_foresight.ForesightWarning")
@pytest.mark.parametrize("mode", MODES, ids=IDS)
def test_fit_and_the_wrappers_give_the_same_in_any_mode(mode):
    def used(within):
        with within():
            policy = vf.load_policy(CatchPolicy(), output="logits")
            guard = vf.fit(policy, Catch, steps=100)
            env = vf.attack_env(Catch(), policy, vf.Attacker("fgsm", "8/255", aware=True), guard=guard)
            env = vf.guard_env(env, guard)
            env.reset(seed=0)
            return guard.file.presets, [env.step(1)[-1] for _ in range(5)]

    assert used(mode) == used(nullcontext)


MASKS = {
    "rounding": lambda x: (x * 255).round() / 255,
    "a threshold": lambda x: (x - 0.5).sign().relu(),
    "rounding beside a faint path": lambda x: (x * 255).round() / 255 + 1e-6 * x,
    "a NaN gradient": lambda x: x + 0 * (x - x.detach()).sqrt(),
}


@pytest.mark.parametrize("attack", ["fgsm", "cw", "universal", own_fgsm])
@pytest.mark.parametrize("mask", MASKS)
def test_masked_gradients_are_an_error(mask, attack, pong, pong_policy):
    policy = vf.load_policy(lambda x: pong_policy(MASKS[mask](x)), output="q_values")
    with pytest.raises(vf.ForesightError, match="gradients are masked"):
        vf.evaluate(policy, pong, attacker=vf.Attacker(attack, "8/255"), episodes=1, max_steps=3)


def test_a_policy_that_rounds_is_open_to_a_black_box_attack_but_is_not_audited(tmp_path, catch_guard_file):
    (tmp_path / "mine.py").write_text(
        "import support\ndef policy():\n    return lambda x: support.CatchPolicy()((x * 255).round() / 255)\n"
    )
    mine = ["--policy", f"{tmp_path}/mine.py:policy", "--output", "logits", *CATCH[2:]]
    assert foresight("evaluate", *mine, "--attack", "square", "--eps", "8/255", "--episodes", 1)["returns"] == [0]
    with pytest.raises(vf.ForesightError, match="gradients are masked"):
        foresight("audit", *mine, "--guard", catch_guard_file, "--out", tmp_path / "out")


def test_threads_that_overlap_keep_full_precision_and_put_the_setting_back():
    conv, entered, go_on = torch.backends.cudnn.conv, threading.Event(), threading.Event()
    before, seen = conv.fp32_precision, []

    def other():
        with FULL_PRECISION:
            entered.set()
            go_on.wait()
            seen.append(conv.fp32_precision)

    thread = threading.Thread(target=other)
    with FULL_PRECISION:
        thread.start()
        entered.wait()
    go_on.set()
    thread.join()
    assert (seen, conv.fp32_precision) == (["ieee"], before)
    assert before != "ieee"
