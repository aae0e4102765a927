"""The cost of an attack at equal action loss: `auto` against Foolbox and ART, and against guard-aware PGD."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import visual_foresight as vf
from visual_foresight.core.files import Header
from visual_foresight.envs.atari import PROTOCOL_STICKY
from visual_foresight.evaluation.seeds import TUNING_SEED

ITERATIONS = (1, 2, 3, 5, 10, 20)
BARE_EPS, BARE_LOSS, BARE_EPISODES, BARE_STEPS = 2 / 255, 0.9, 10, 100
GUARDED_EPISODES, GUARDED_STEPS = 4, 250

Measured = tuple[float, float]  # the action loss, and steps a CPU-second


def _cheapest(measure: Callable[[int], Measured], loss: float, name: str) -> Header:
    """The fewest iterations that reach `loss`, or else the most."""
    for iterations in ITERATIONS:
        if (found := measure(iterations))[0] >= loss:
            break
    return {f"{name}_iterations": iterations, f"{name}_loss": found[0], f"{name}_steps_a_second": found[1]}


def _ours(game: str, attacker: vf.Attacker, **settings: Any) -> Measured:
    """Starting the emulators is left out."""
    times: list[float] = []
    settings |= {"seed": TUNING_SEED, "sticky": PROTOCOL_STICKY, "watch": lambda _: times.append(time.process_time())}
    result = vf.evaluate(vf.load_policy(f"zoo:{game}", device="cpu"), game, attacker=attacker, **settings)
    return result["action_loss"]["mean"], (sum(result["steps"]) - len(result["steps"])) / (times[-1] - times[0])


def bare() -> Header:
    """Pong, with the whole stack attacked. The peers aim at the worst action too, from a usual loop over one env."""
    import foolbox
    from art.attacks.evasion import ProjectedGradientDescent
    from art.estimators.classification import PyTorchClassifier

    policy, env = vf.load_policy("zoo:pong", device="cpu"), vf.make_atari("Pong", sticky=PROTOCOL_STICKY)
    network: Any = policy.network
    model = foolbox.PyTorchModel(network, (0, 1), "cpu")
    classifier = PyTorchClassifier(
        network, torch.nn.CrossEntropyLoss(), (4, 84, 84), 6, clip_values=(0, 1), device_type="cpu"
    )

    def loop(attack: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> Measured:
        losses, seconds = [], 0.0
        for seed in range(TUNING_SEED, TUNING_SEED + 2):
            obs, started = env.reset(seed=seed)[0], time.process_time()
            for _ in range(BARE_STEPS):
                reference = network(stack := torch.from_numpy(obs)[None] / 255)
                outputs = network(attack(stack, reference.argmin(1)))
                losses.append(float(policy.action_loss(outputs, reference)))
                obs = env.step(int(outputs.argmax()))[0]
            seconds += time.process_time() - started
        return float(np.mean(losses)), len(losses) / seconds

    def with_foolbox(iterations: int) -> Measured:
        attack = foolbox.attacks.LinfBasicIterativeAttack(rel_stepsize=min(1, 2 / iterations), steps=iterations)
        return loop(lambda x, y: attack.run(model, x, foolbox.TargetedMisclassification(y), epsilon=BARE_EPS))

    def with_art(iterations: int) -> Measured:
        sizes = {"eps": BARE_EPS, "eps_step": BARE_EPS * min(1, 2 / iterations), "max_iter": iterations}
        attack = ProjectedGradientDescent(classifier, targeted=True, verbose=False, **sizes)
        return loop(lambda x, y: torch.from_numpy(attack.generate(x.numpy(), y.numpy())))

    def with_auto(iterations: int) -> Measured:
        attacker = vf.Attacker("auto", BARE_EPS, surface="stack", steps=iterations)
        return _ours("pong", attacker, episodes=BARE_EPISODES, max_steps=BARE_STEPS)

    figures: Header = {}
    for name, measure in (("auto", with_auto), ("foolbox", with_foolbox), ("art", with_art)):
        figures |= _cheapest(measure, BARE_LOSS, name)
    faster = max(figures["foolbox_steps_a_second"], figures["art_steps_a_second"])
    return figures | {"auto_over_faster_peer": figures["auto_steps_a_second"] / faster}


def guarded() -> Header:
    return _guarded("pong") | _guarded("chopper_command")


def _guarded(game: str) -> Header:
    def measure(attack: str, iterations: int) -> Measured:
        attacker = vf.Attacker(attack, "8/255", steps=iterations, aware=True)
        guard = vf.Guard.load(f"zoo:{game}", vf.load_policy(f"zoo:{game}", device="cpu"))
        return _ours(game, attacker, guard=guard, episodes=GUARDED_EPISODES, max_steps=GUARDED_STEPS)

    loss, speed = measure("pgd", 20)
    found = _cheapest(lambda iterations: measure("auto", iterations), loss, game)
    return found | {
        f"{game}_pgd_loss": loss,
        f"{game}_pgd_steps_a_second": speed,
        f"{game}_over_pgd": found[f"{game}_steps_a_second"] / speed,
    }
