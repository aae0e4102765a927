"""Commands that measure and show."""

from typing import Annotated, Any

from typer import Argument, Option

from visual_foresight.cli import options, text
from visual_foresight.errors import SettingError


def demo(
    game: Annotated[str, Argument(help="A game with a shipped guard.")] = "Pong",
    out: Annotated[str, Option(metavar="DIR", help="Where the page goes.")] = "foresight-demo",
    seed: options.Seed = 0,
    max_steps: options.MaxSteps = 4000,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Clean, attacked and guarded play, computed live, with a report."""
    from visual_foresight.studies.demo import run_demo

    text.show(run_demo(game, out, seed=seed, max_steps=max_steps, device=device), json, text.demo)


def evaluate(
    policy: options.Policy,
    env: options.Env,
    guard: Annotated[str | None, Option(metavar="G", help="A zoo: name or a guard file.")] = None,
    preset: Annotated[str | None, Option(help="The guard's preset: default or paper.")] = None,
    monitor: Annotated[bool, Option("--monitor", help="The guard raises alarms but changes no action.")] = False,
    attack: Annotated[str | None, Option(metavar="A", help="fgsm, bim, cw, pgd or noise.")] = None,
    eps: Annotated[str | None, Option(help="Largest change to a pixel: 1/255 (the default), 0.003, ...")] = None,
    ratio: Annotated[float | None, Option(help="Chance that a step is attacked.  [default: 1]")] = None,
    burst: Annotated[int | None, Option(metavar="N", help="N quiet steps and N attacked steps take turns.")] = None,
    surface: Annotated[str | None, Option(help="sensor (the default): each frame once. stack: all, afresh.")] = None,
    objective: Annotated[str | None, Option(help="margin, worst, cross_entropy or divergence.")] = None,
    attack_steps: Annotated[int | None, Option(help="Iterations of the attack.")] = None,
    restarts: Annotated[int | None, Option(help="Random starts of pgd.")] = None,
    aware: Annotated[bool, Option("--aware", help="The attacker knows the guard, and attacks through it.")] = False,
    detection: Annotated[
        bool, Option("--detection", help="Score the guard as a detector, while the agent takes its clean actions.")
    ] = False,
    sticky: options.Sticky = 0.0,
    explore: Annotated[float, Option(help="Chance of a random action; 1 measures random play.")] = 0.0,
    episodes: Annotated[int, Option(help="Whole games to play.")] = 10,
    seed: Annotated[int, Option(help="The first game's seed; the others count up from it.")] = 0,
    max_steps: options.MaxSteps = 27_000,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """One measurement: whole games, perhaps attacked, perhaps guarded."""
    attack_settings = _given(
        eps=eps,
        ratio=ratio,
        burst=burst,
        surface=surface,
        objective=objective,
        steps=attack_steps,
        restarts=restarts,
        aware=aware or None,
    )
    guard_settings = _given(preset=preset, monitor=monitor or None)
    for name, value, settings in (("attack", attack, attack_settings), ("guard", guard, guard_settings)):
        if settings and value is None:
            raise SettingError(f"There is no {name} to apply {', '.join(settings)} to. Add --{name}.")

    from visual_foresight.attacks.attacker import Attacker
    from visual_foresight.envs.pool import EnvPool
    from visual_foresight.evaluation.evaluate import evaluate
    from visual_foresight.guard.guard import Guard
    from visual_foresight.policies.loading import load_policy

    attacker = None if attack is None else Attacker(attack, **attack_settings)
    agent = load_policy(policy, device=device)
    result = evaluate(
        agent,
        EnvPool(env, sticky),
        guard=None if guard is None else Guard.load(guard, agent, **guard_settings),
        attacker=attacker,
        episodes=episodes,
        seed=seed,
        max_steps=max_steps,
        explore=explore,
        detection=detection,
    )
    text.show(result, json, text.result)


def info(
    file: Annotated[str, Argument(help="A file or recording that a command wrote, or a zoo: name.")],
    json: options.Json = False,
) -> None:
    """What a file holds."""
    from visual_foresight.studies.info import describe

    text.show(describe(file), json, text.outline)


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
