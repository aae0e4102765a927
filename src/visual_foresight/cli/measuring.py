"""Commands that measure and show."""

from typing import Annotated, Any

from typer import Argument, Exit, Option

from visual_foresight.cli import options, text
from visual_foresight.errors import SettingError

ATTACK_HELP = (
    "Bounded: fgsm, bim, cw, pgd, sparse, few_pixels, universal, square, noise; "
    "through a guard, stealth, poison, plant. Unbounded: patch, frozen, delayed, replayed, brightness, blur, shift."
)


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
    monitor: options.Monitor = False,
    attack: Annotated[str | None, Option(metavar="A", help=ATTACK_HELP)] = None,
    eps: Annotated[str | None, Option(help="Largest change to a pixel: 1/255 (the default), 0.003, ...")] = None,
    ratio: Annotated[float | None, Option(help="Chance that a step is attacked.  [default: 1]")] = None,
    timing: Annotated[str | None, Option(help="Which steps: random (the default), or strategic.")] = None,
    burst: Annotated[int | None, Option(metavar="N", help="N quiet steps and N attacked steps take turns.")] = None,
    surface: Annotated[str | None, Option(help="sensor (the default): each frame once. stack: all, afresh.")] = None,
    objective: Annotated[str | None, Option(help="margin, worst, cross_entropy or divergence.")] = None,
    attack_steps: Annotated[int | None, Option(help="Iterations of the attack.")] = None,
    restarts: Annotated[int | None, Option(help="Random starts of pgd.")] = None,
    horizon: Annotated[int | None, Option(help="Steps that poison plans over.")] = None,
    size: Annotated[int | None, Option(help="Of a patch or a fault: pixels, steps or gray levels.")] = None,
    aware: Annotated[bool, Option("--aware", help="The attacker knows the guard, and attacks through it.")] = False,
    detection: Annotated[
        bool, Option("--detection", help="Score the guard as a detector, while the agent takes its clean actions.")
    ] = False,
    output: options.Output = None,
    input_range: options.InputRange = None,
    trust: options.Trust = False,
    sticky: options.Sticky = None,
    noise: options.Noise = 0.0,
    preprocessing: options.Preprocessing = None,
    layout: options.Layout = None,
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
        timing=timing,
        burst=burst,
        horizon=horizon,
        size=size,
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
    from visual_foresight.evaluation.evaluate import evaluate
    from visual_foresight.guard.guard import Guard

    attacker = None if attack is None else Attacker(attack, **attack_settings)
    subject = options.subject(locals(), varied=False)
    result = evaluate(
        subject.policy,
        subject.pool,
        guard=subject.guard and Guard(subject.guard.file, subject.policy, **guard_settings),
        attacker=attacker,
        episodes=episodes,
        seed=seed,
        max_steps=max_steps,
        explore=explore,
        detection=detection,
    )
    text.show(result, json, text.result)


def audit(
    policy: options.Policy,
    env: options.Env,
    guard: options.Guard,
    out: options.RunFolder = "foresight-audit",
    full: Annotated[
        bool, Option("--full", help="Stronger attacks, and the worst on whole games. Takes hours.")
    ] = False,
    skip_paper: Annotated[bool, Option("--skip-paper", help="Run no attack on the preset paper.")] = False,
    eps: Annotated[list[str] | None, Option(help="Repeatable.  [default: 8/255; with --full, 1/255 too]")] = None,
    episodes: Annotated[int | None, Option(help="Games in the screening.")] = None,
    max_steps: Annotated[int | None, Option(help="Steps of each of those games.")] = None,
    attack_steps: Annotated[int | None, Option(help="Iterations of the attacks.")] = None,
    output: options.Output = None,
    input_range: options.InputRange = None,
    trust: options.Trust = False,
    sticky: options.Sticky = None,
    noise: options.Noise = 0.0,
    preprocessing: options.Preprocessing = None,
    layout: options.Layout = None,
    seed: Annotated[int, Option(help="The first whole game's seed.")] = 0,
    jobs: options.Jobs = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Every attack, against both presets and the cheap baselines. By default, a screening of 10 to 15 minutes."""
    from visual_foresight.studies.audit import run_audit

    sizes = {"episodes": episodes, "max_steps": max_steps, "attack_steps": attack_steps}
    summary = run_audit(
        options.subject(locals()), out, full=full, skip_paper=skip_paper, epsilons=eps, seed=seed, jobs=jobs, **sizes
    )
    text.show(summary, json, text.audit)
    if summary["failures"]:
        raise Exit(1)


def scan(
    log: Annotated[str, Argument(metavar="RECORDING", help="A recording's folder, an .npz or a Minari dataset.")],
    policy: options.Policy,
    guard: options.Guard,
    out: Annotated[str, Option(metavar="DIR", help="Where the scores and the page go.")] = "foresight-scan",
    preset: options.Preset = "default",
    output: options.Output = None,
    input_range: options.InputRange = None,
    trust: options.Trust = False,
    layout: options.Layout = None,
    device: options.Device = None,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Alarms and incidents in a log."""
    from visual_foresight.guard.guard import Guard
    from visual_foresight.studies.scan import run_scan

    scanner = Guard.load(guard, options.subject(locals()).policy, preset=preset)
    text.show(run_scan(log, scanner, out, layout=layout, force=force), json, text.scan)


def info(
    file: Annotated[str, Argument(help="A policy's file, a file or recording that a command wrote, or a zoo: name.")],
    json: options.Json = False,
) -> None:
    """What a file holds."""
    from visual_foresight.studies.info import describe

    text.show(describe(file), json, text.outline)


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
