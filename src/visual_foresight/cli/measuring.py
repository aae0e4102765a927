"""Commands that measure and show."""

from typing import Annotated, Any

from typer import Argument, Exit, Option

from visual_foresight.cli import options, text
from visual_foresight.core import user_code
from visual_foresight.core.errors import SettingError

ATTACK_HELP = (
    "auto, which has nothing to tune. Or one of fgsm, bim, cw, pgd, sparse, few_pixels, universal, square, noise, "
    "held, lure; "
    "through a guard, stealth, poison, plant. Unbounded: patch, frozen, delayed, replayed, brightness, blur, shift. "
    "Or your own, as FILE.py:NAME."
)


def demo(
    game: Annotated[str, Argument(help="Arm, Doom, or an Atari game with a shipped guard.")] = "Pong",
    out: Annotated[str, Option(metavar="DIR", help="Where the page goes.")] = "foresight-demo",
    seed: options.Seed = 0,
    max_steps: options.MaxSteps = 4000,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Play one episode clean, attacked and guarded, and write a page that shows all three, and some camera faults."""
    from visual_foresight.evaluation.demo import run_demo

    text.show(run_demo(game, out, seed=seed, max_steps=max_steps, device=device), json, text.demo)


def evaluate(
    *,
    policy: options.Policy,
    env: options.Env,
    guard: Annotated[str | None, Option(metavar="G", help="A zoo: name or a guard file.")] = None,
    defence: Annotated[str | None, Option(metavar="D", help="FILE.py:NAME, dead_band or gray_levels.")] = None,
    preset: Annotated[str | None, Option(help="The guard's preset: default or paper.")] = None,
    monitor: options.Monitor = False,
    attack: Annotated[str | None, Option(metavar="A", help=ATTACK_HELP)] = None,
    eps: Annotated[str | None, Option(help="Largest change to a pixel: 1/255 (the default), 0.003, ...")] = None,
    threat: Annotated[str | None, Option(help="linf (the default), l2 with --eps, or l0 or patch with --size.")] = None,
    ratio: Annotated[float | None, Option(help="Chance that a step is attacked.  [default: 1]")] = None,
    timing: Annotated[str | None, Option(help="Which steps: random (the default), or strategic.")] = None,
    burst: Annotated[int | None, Option(metavar="N", help="N quiet steps and N attacked steps take turns.")] = None,
    start: Annotated[int | None, Option(metavar="N", help="Leave each episode's first N steps alone.")] = None,
    surface: Annotated[str | None, Option(help="sensor (the default): each frame once. stack: all, afresh.")] = None,
    objective: Annotated[str | None, Option(help="margin, worst, reach, cross_entropy or divergence.")] = None,
    attack_steps: Annotated[int | None, Option(help="Iterations of the attack.")] = None,
    restarts: Annotated[int | None, Option(help="Random starts of pgd.")] = None,
    horizon: Annotated[int | None, Option(help="Steps that poison plans over.")] = None,
    size: Annotated[float | None, Option(help="Size of a threat or fault, such as pixels, steps or a gain.")] = None,
    camera: Annotated[str | None, Option(metavar="KEY", help="Attack only this camera of a Dict observation.")] = None,
    aware: Annotated[bool, Option("--aware", help="The attacker knows the guard, and attacks through it.")] = False,
    detection: Annotated[
        bool, Option("--detection", help="Score the guard as a detector, while the agent takes its clean actions.")
    ] = False,
    explore: Annotated[float, Option(help="Chance of a random action; 1 measures random play.")] = 0.0,
    episodes: Annotated[int, Option(help="Episodes to play.")] = 10,
    seed: Annotated[int, Option(help="The first episode's seed; the others count up from it.")] = 0,
    max_steps: options.MaxSteps = 27_000,
    loading: options.Loading,
    playing: options.Playing,
    json: options.Json = False,
) -> None:
    """Play episodes and report their scores, with or without a defence and an attack."""
    size = int(size) if size is not None and size.is_integer() else size
    schedule = _given(
        ratio=ratio, timing=timing, burst=burst, start=start, surface=surface, aware=aware or None, camera=camera
    )
    method = _given(
        eps=eps, threat=threat, objective=objective, steps=attack_steps, restarts=restarts, horizon=horizon, size=size
    )
    guard_settings = _given(preset=preset, monitor=monitor or None)
    for name, value, settings in (("attack", attack, method | schedule), ("guard", guard, guard_settings)):
        if settings and value is None:
            raise SettingError(f"There is no {name} to apply {', '.join(settings)} to. Add --{name}.")

    from visual_foresight.attacks.attacker import Attacker
    from visual_foresight.defences.foresight.guard import guard_to_play
    from visual_foresight.evaluation.evaluate import evaluate

    chosen = user_code.part(attack) if attack and user_code.code_file(attack) else attack
    attacker = None if chosen is None else Attacker(chosen, **method, **schedule)
    agent = loading.policy(policy, playing.sample)
    loaded = None if guard is None else guard_to_play(guard, agent, **guard_settings)
    result = evaluate(
        agent,
        playing.pool(env, agent, loaded, varied=False),
        guard=loaded,
        defence=defence,
        attacker=attacker,
        episodes=episodes,
        seed=seed,
        max_steps=max_steps,
        explore=explore,
        detection=detection,
    )
    text.show(result, json, text.result)


def audit(
    *,
    policy: Annotated[list[str], Option(metavar="P", help=f"{options.POLICY_HELP} Repeatable.")],
    env: options.Env,
    guard: Annotated[
        list[str] | None, Option(metavar="G", help="A zoo: name or a guard file. One for each policy.")
    ] = None,
    defence: Annotated[
        list[str] | None, Option(metavar="FILE.py:NAME", help="A defence of your own. Repeatable.")
    ] = None,
    attack: Annotated[
        list[str] | None, Option(metavar="FILE.py:NAME", help="An attack of your own. Repeatable.")
    ] = None,
    only: Annotated[list[str] | None, Option(metavar="A", help="Run these standard attacks alone. Repeatable.")] = None,
    out: options.RunFolder = "foresight-audit",
    full: Annotated[bool, Option("--full", help="Stronger attacks, the worst on fresh episodes. Takes hours.")] = False,
    skip_paper: Annotated[bool, Option("--skip-paper", help="Leave out the guard's preset paper.")] = False,
    eps: Annotated[list[str] | None, Option(help="Epsilon. Repeatable.  [default: 8/255; --full adds 1/255]")] = None,
    episodes: Annotated[int | None, Option(help="Episodes in the screening.")] = None,
    max_steps: Annotated[int | None, Option(help="The step limit of each screening episode.")] = None,
    attack_steps: Annotated[int | None, Option(help="Iterations of the attacks.")] = None,
    horizon: Annotated[int | None, Option(help="With --full, the step limit of a fresh episode.")] = None,
    seed: Annotated[int, Option(help="The first fresh episode's seed.")] = 0,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    loading: options.Loading,
    playing: options.Playing,
    json: options.Json = False,
) -> None:
    """Run the same attacks on each policy: with no defence, and behind the baselines, your guard and your defences."""
    from visual_foresight.evaluation.audit import audit

    agents = [loading.policy(each, playing.sample) for each in policy]
    summary = audit(
        agents,
        playing.pool(env, agents[0]) if playing.preprocessing else env,
        guard=guard,
        defences=_by_name(defence),
        attacks=_by_name(attack),
        standard_attacks=only,
        **_given(eps=eps, full=full, skip_paper=skip_paper, seed=seed, out=out, jobs=jobs, ray=ray),
        **_given(episodes=episodes, max_steps=max_steps, attack_steps=attack_steps, horizon=horizon),
        **{} if playing.preprocessing else _given(sticky=playing.sticky, noise=playing.noise, layout=playing.layout),
    )
    text.show(summary, json, text.audit)
    if summary["failures"]:
        raise Exit(1)


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _by_name(sources: list[str] | None) -> dict[str, str]:
    """Name each part by what follows its colon, or by its whole source if two would share a name."""
    names = {each: user_code.part_name(each) if user_code.code_file(each) else each for each in sources or []}
    return {name if list(names.values()).count(name) == 1 else each: each for each, name in names.items()}


def scan(
    *,
    log: Annotated[str, Argument(metavar="LOG", help=options.LOG_HELP)],
    policy: Annotated[
        str | None, Option(metavar="P", help="The guard's policy, unless that is a zoo: one or none.")
    ] = None,
    guard: Annotated[
        str | None, Option(metavar="G", help="A zoo: name or a guard file. A video dataset needs none.")
    ] = None,
    out: Annotated[str, Option(metavar="DIR", help="Where the page and the tables go.")] = "foresight-scan",
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if any episode has an incident or a flaw.")] = False,
    preset: options.Preset = "default",
    layout: options.Layout = None,
    force: options.Force = False,
    reading: options.Reading,
    loading: options.Loading,
    json: options.Json = False,
) -> None:
    """Find the incidents in a log. With no guard, it learns what is normal from the dataset itself."""
    from visual_foresight.defences.foresight.camera_guard import CameraGuard
    from visual_foresight.defences.foresight.guard import Guard
    from visual_foresight.evaluation.dataset_scan import scan_dataset
    from visual_foresight.evaluation.scan import run_scan
    from visual_foresight.logs.dataset import Selection

    selection, agent = Selection.of(reading.cameras, reading.actions, reading.table), loading.policy(policy)
    scanner = None if guard is None else Guard.load(guard, agent, preset=preset)
    if scanner is None or isinstance(scanner, CameraGuard):
        if agent or layout or preset != "default":
            raise SettingError("--policy, --preset and --layout go with --guard, for one that has a predictor.")
        found = scan_dataset(log, out, selection, force, scanner.cameras if scanner else None)
        text.show(found, json, text.dataset_scan)
    else:
        found = run_scan(log, scanner, out, layout=layout, selection=selection, force=force)
        text.show(found, json, text.scan)
    if strict and (found["incidents"] or any(each["episode"] is not None for each in found["findings"])):
        raise Exit(1)


def info(
    file: Annotated[str, Argument(help="A policy's file, a file or recording that a command wrote, or a zoo: name.")],
    json: options.Json = False,
) -> None:
    """Say what a file holds."""
    from visual_foresight.cli.info import describe

    text.show(describe(file), json, text.outline)


def reproduce(
    out: options.RunFolder = "foresight-study",
    scale: Annotated[str, Option(help="smoke, standard or paper.")] = "standard",
    study: Annotated[str | None, Option(metavar="FILE", help="A TOML file that changes the scale's settings.")] = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the estimated cost, and stop.")] = False,
    json: options.Json = False,
) -> None:
    """Run the paper's study, draw its figures 4 to 7, and check its claims against the results."""
    from visual_foresight.paper.design import read_design
    from visual_foresight.paper.reproduce import run_study

    summary = run_study(read_design(scale, study), out, jobs=jobs, ray=ray, dry_run=dry_run)
    text.show(summary, json, text.study)
    if summary.get("failures"):
        raise Exit(1)


def report(
    results: Annotated[str, Argument(metavar="DIR", help="The folder of a study or an audit.")],
    out: Annotated[
        str | None, Option(metavar="DIR", help="Where the report goes.  [default: beside the results]")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace files of the same names in --out.")] = False,
    json: options.Json = False,
) -> None:
    """Draw a report again, from stored results."""
    from visual_foresight.cli.redraw import redraw

    text.show(redraw(results, out, force), json, text.study)
