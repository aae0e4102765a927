"""Commands that make agents, recordings, predictors and guards."""

from typing import Annotated, Any

from typer import Exit, Option

from visual_foresight.cli import options, text
from visual_foresight.errors import SettingError


def fit(
    policy: options.Policy,
    out: options.GuardOut,
    env: Annotated[str | None, Option(metavar="E", help=options.ENV_HELP)] = None,
    log: Annotated[
        str | None, Option("--from", metavar="LOG", help="In place of --env: a recording, an .npz or a Minari dataset.")
    ] = None,
    predictor: Annotated[str | None, Option(help="Reuse this guard's or file's predictor, and only calibrate.")] = None,
    minutes: Annotated[float, Option(help="Time budget for all three steps.")] = 10,
    steps: Annotated[int | None, Option(help="Steps to record. Replaces --minutes, for repeatable runs.")] = None,
    rate: options.Rate = 0.001,
    explore: options.Explore = 0.3,
    output: options.Output = None,
    input_range: options.InputRange = None,
    trust: options.Trust = False,
    sticky: options.Sticky = None,
    noise: options.Noise = 0.0,
    preprocessing: options.Preprocessing = None,
    layout: options.Layout = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """From a policy to a calibrated guard: record, train-predictor and calibrate in one.

    It keeps the strongest restoration that is harmless on held-out play, and exits with 1 if the guard can only watch.
    """
    if log and (sticky is not None or preprocessing):
        raise SettingError("--sticky and --preprocessing set up an env. A log is read as it was played.")

    from visual_foresight.folders import WorkFolder, require_writable
    from visual_foresight.studies.info import describe
    from visual_foresight.training.fit import RECORDING_FOLDER, WORK_FILES, fit

    subject = options.subject(locals())
    source: dict[str, Any] = {
        "env": subject.pool if env else None,
        "log": log,
        "noise": 0.0 if env else noise,
        "layout": layout,
    }
    require_writable(out, force)
    parts = {name: files for name, files in WORK_FILES.items() if not predictor and (env or name != RECORDING_FOLDER)}
    with WorkFolder(out, parts).claimed() as work:
        budget: dict[str, Any] = {"minutes": minutes, "steps": steps, "seed": seed, "rate": rate}
        guard = fit(subject.policy, predictor=predictor, explore=explore, work=work.path, **source | budget)
        guard.save(out)
        work.keep = guard.core.preset.only_watches and bool(parts)
    notes = {"next": text.next_command(subject, out), "work": str(work.path) if work.keep else None}
    text.show(describe(out) | notes, json, text.guard)
    if guard.core.preset.only_watches:
        raise Exit(1)


def record(
    policy: options.Policy,
    env: options.Env,
    out: options.RunFolder,
    steps: Annotated[int | None, Option(help="Steps to hold in all.  [default: 100000, without --minutes]")] = None,
    minutes: options.Minutes = None,
    explore: options.Explore = 0.3,
    output: options.Output = None,
    input_range: options.InputRange = None,
    trust: options.Trust = False,
    sticky: options.Sticky = None,
    noise: options.Noise = 0.0,
    preprocessing: options.Preprocessing = None,
    layout: options.Layout = None,
    max_steps: options.MaxSteps = 27_000,
    seed: options.Seed = 0,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Store epsilon-greedy play, losslessly."""
    from visual_foresight.evaluation.record import record
    from visual_foresight.progress import Budget

    budget = Budget(100_000 if steps is None and minutes is None else steps, minutes)
    subject = options.subject(locals())
    recording = record(subject.policy, subject.pool, out, budget, explore=explore, seed=seed, max_steps=max_steps)
    text.show({"recording": out, **recording.summary()}, json, text.recording)


def train_predictor(
    recording: Annotated[str, Option(metavar="DIR", help="A folder that record wrote.")],
    out: options.RunFolder,
    policy: Annotated[str | None, Option(metavar="P", help="Train against attacks on this policy.")] = None,
    output: options.Output = None,
    input_range: options.InputRange = None,
    trust: options.Trust = False,
    kind: Annotated[str, Option(help="compact, or paper: the paper's network and curriculum.")] = "compact",
    steps: Annotated[int | None, Option(help="Budget in updates.")] = None,
    minutes: Annotated[float | None, Option(help="Time budget.  [default: 10, without --steps]")] = None,
    seed: options.Seed = 0,
    checkpoint_seconds: options.CheckpointSeconds = 60,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Train a frame predictor on a recording."""
    from visual_foresight.progress import Budget
    from visual_foresight.recordings.recording import Recording
    from visual_foresight.training.predictor import train_predictor

    budget = Budget(steps, 10 if steps is None and minutes is None else minutes)
    summary = train_predictor(
        Recording.open(recording),
        out,
        budget,
        policy=None if policy is None else options.subject(locals()).policy,
        kind=kind,
        seed=seed,
        device=device,
        checkpoint_seconds=checkpoint_seconds,
    )
    text.show(summary, json, text.predictor)


def calibrate(
    policy: options.Policy,
    env: options.Env,
    predictor: Annotated[str, Option(metavar="FILE", help="A predictor file, a guard file or a zoo: name.")],
    out: options.GuardOut,
    rate: options.Rate = 0.001,
    steps: Annotated[int | None, Option(help="Clean steps to play.  [default: 40000, without --minutes]")] = None,
    minutes: options.Minutes = None,
    distance: Annotated[str, Option(help="Preset paper: l1, chi2 or intersection.")] = "l1",
    temperature: Annotated[
        float | None, Option(help="Preset paper: of its softmax.  [default: the spread of Q-values, or 1]")
    ] = None,
    predicted_frames: Annotated[str, Option(help="Preset paper: newest or all.")] = "newest",
    output: options.Output = None,
    input_range: options.InputRange = None,
    trust: options.Trust = False,
    sticky: options.Sticky = None,
    noise: options.Noise = 0.0,
    preprocessing: options.Preprocessing = None,
    layout: options.Layout = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Find a guard's thresholds on clean games."""
    from visual_foresight.folders import require_writable
    from visual_foresight.guard.detectors import ActionDistance
    from visual_foresight.guard.presets import Preset, standard_presets
    from visual_foresight.studies.info import describe
    from visual_foresight.training.calibrate import calibrate

    presets = standard_presets(Preset(ActionDistance(distance, temperature), predicted_frames=predicted_frames))
    subject = options.subject(locals())
    agent, pool = subject.policy, subject.pool
    require_writable(out, force)
    calibrate(agent, pool, predictor, rate=rate, steps=steps, minutes=minutes, seed=seed, presets=presets).save(out)
    text.show(describe(out), json, text.guard)


def export(
    guard: options.Guard,
    out: Annotated[str, Option(metavar="FILE", help="The ONNX file to write.")],
    policy: Annotated[str | None, Option(metavar="P", help="The guard's policy, unless that is a zoo: one.")] = None,
    preset: options.Preset = "default",
    monitor: options.Monitor = False,
    envs: Annotated[int, Option(help="How many envs the graph steps at once.")] = 1,
    output: options.Output = None,
    input_range: options.InputRange = None,
    trust: options.Trust = False,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """The whole guarded step as one ONNX file, with its state going in and out."""
    from visual_foresight.export.onnx_file import export
    from visual_foresight.folders import require_writable
    from visual_foresight.guard.guard import Guard

    agent = None if policy is None else options.subject(locals()).policy
    loaded = Guard.load(guard, agent, preset=preset, monitor=monitor)
    require_writable(out, force)
    text.show(export(loaded, out, envs), json, text.export)


def train_agent(
    env: Annotated[str, Option(metavar="GAME", help="An Atari game, such as Pong.")],
    out: options.RunFolder,
    steps: Annotated[int | None, Option(help="Budget in env steps.")] = None,
    minutes: options.Minutes = None,
    seed: options.Seed = 0,
    runs: Annotated[int, Option(help="Train this many seeds in turn, each with the budget, in DIR/seed-N.")] = 1,
    init: Annotated[str | None, Option(metavar="P", help="Start from this agent's weights.")] = None,
    dropout: Annotated[float, Option(help="Dropout before the linear layers; the paper's baseline has 0.2.")] = 0.0,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting of the recipe. Repeatable.")
    ] = None,
    checkpoint_seconds: options.CheckpointSeconds = 60,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Train a DQN with the paper's network."""
    from visual_foresight.progress import Budget
    from visual_foresight.training.dqn import run_folders, train_agent
    from visual_foresight.training.recipe import Recipe

    budget, recipe = Budget(steps, minutes), Recipe(dropout=dropout).changed(changes or [])
    summaries = [
        train_agent(
            env,
            folder,
            budget,
            seed=each,
            recipe=recipe,
            init=init,
            device=device,
            checkpoint_seconds=checkpoint_seconds,
        )
        for each, folder in run_folders(out, seed, runs).items()
    ]
    text.show({"runs": summaries}, json, text.agents)
