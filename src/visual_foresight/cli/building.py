"""Commands that make agents, recordings, predictors and guards."""

from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

from typer import Exit, Option

from visual_foresight.cli import options, text
from visual_foresight.core.errors import SettingError


def fit(
    *,
    policy: options.AnyController = None,
    out: options.GuardOut,
    env: Annotated[str | None, Option(metavar="E", help=options.ENV_HELP)] = None,
    log: Annotated[str | None, Option("--from", metavar="LOG", help=f"{options.LOG_HELP} In place of --env.")] = None,
    predictor: Annotated[str | None, Option(help="Reuse this guard's or file's predictor, and only calibrate.")] = None,
    restore: Annotated[
        bool, Option("--restore", help="From a video dataset with no policy, also learn to undo attacks.")
    ] = False,
    minutes: Annotated[float, Option(help="Time budget for all three steps.")] = 10,
    steps: Annotated[int | None, Option(help="Steps to record. Replaces --minutes, for repeatable runs.")] = None,
    rate: options.Rate = 0.001,
    explore: options.Explore = 0.3,
    seed: options.Seed = 0,
    force: options.Force = False,
    reading: options.Reading,
    loading: options.Loading,
    playing: options.Playing,
    json: options.Json = False,
) -> None:
    """Fit a calibrated guard for a policy. This runs record, train-predictor and calibrate in turn.

    It keeps the strongest restoration that is harmless on held-out play, and exits with 1 if the guard can only watch.
    """
    if log and (playing.sticky is not None or playing.preprocessing):
        raise SettingError("--sticky and --preprocessing set up an env. A log is read as it was played.")

    from visual_foresight.cli.info import describe
    from visual_foresight.core.folders import WorkFolder, require_writable
    from visual_foresight.defences.foresight.camera_guard import CameraGuard
    from visual_foresight.fitting.fit import RECORDING_FOLDER, WORK_FILES, fit

    agent = loading.policy(policy, playing.sample)
    source: dict[str, Any] = {"env": env and playing.pool(env, agent), "log": log, "layout": playing.layout}
    source |= {"noise": 0.0 if env else playing.noise, "restore": restore}
    require_writable(out, force)
    parts = {name: files for name, files in WORK_FILES.items() if not predictor and (env or name != RECORDING_FOLDER)}
    with WorkFolder(out, parts).claimed() as work:
        budget: dict[str, Any] = {"minutes": minutes, "steps": steps, "seed": seed, "rate": rate}
        guard = fit(agent, predictor=predictor, explore=explore, work=work.path, **source | budget | asdict(reading))
        guard.save(out)
        if isinstance(guard, CameraGuard):
            text.show(describe(out), json, text.camera_guard)
            return
        work.keep = guard.core.preset.only_watches and bool(parts)
    notes = {
        "next": text.next_command(policy, env, out, asdict(loading) | asdict(playing)),
        "work": str(work.path) if work.keep else None,
    }
    text.show(describe(out) | notes, json, text.guard)
    if guard.core.preset.only_watches:
        raise Exit(1)


def record(
    *,
    policy: options.Policy,
    env: options.Env,
    out: options.RunFolder,
    steps: Annotated[int | None, Option(help="Steps to hold in all.  [default: 100000, without --minutes]")] = None,
    minutes: options.Minutes = None,
    explore: options.Explore = 0.3,
    mixed: Annotated[bool, Option("--mixed", help="Explore less or not at all in some episodes, as fit does.")] = False,
    max_steps: options.MaxSteps = 27_000,
    seed: options.Seed = 0,
    loading: options.Loading,
    playing: options.Playing,
    json: options.Json = False,
) -> None:
    """Store epsilon-greedy play, losslessly."""
    from visual_foresight.core.progress import Budget
    from visual_foresight.evaluation.record import record

    budget = Budget(100_000 if steps is None and minutes is None else steps, minutes)
    agent = loading.policy(policy, playing.sample)
    pool = playing.pool(env, agent)
    recording = record(agent, pool, out, budget, explore=explore, mixed=mixed, seed=seed, max_steps=max_steps)
    text.show({"recording": out, **recording.summary()}, json, text.recording)


def train_predictor(
    *,
    recording: Annotated[str, Option(metavar="DIR", help="A folder that record wrote.")],
    out: options.RunFolder,
    policy: Annotated[str | None, Option(metavar="P", help="Train against attacks on this policy.")] = None,
    kind: Annotated[
        str | None, Option(help="flow, compact, or paper: the paper's network and curriculum.  [default: flow]")
    ] = None,
    init: Annotated[str | None, Option(metavar="FILE", help="Start from this guard's or predictor's weights.")] = None,
    steps: Annotated[int | None, Option(help="Budget in updates.")] = None,
    minutes: Annotated[float | None, Option(help="Time budget.  [default: 10, without --steps]")] = None,
    seed: options.Seed = 0,
    checkpoint_seconds: options.CheckpointSeconds = 60,
    loading: options.Loading,
    json: options.Json = False,
) -> None:
    """Train a frame predictor on a recording."""
    from visual_foresight.core.progress import Budget, say
    from visual_foresight.core.scaling import reduction_for
    from visual_foresight.fitting.predictor import train_predictor
    from visual_foresight.logs.recording import Recording

    budget = Budget(steps, 10 if steps is None and minutes is None else minutes)
    stored = Recording.open(recording)
    if policy and reduction_for(stored.spec) > 1:
        say("These frames are large, so the predictor learns from reduced ones, and the policy takes no part.")
    summary = train_predictor(
        stored,
        out,
        budget,
        policy=loading.policy(policy),
        kind=kind,
        init=init,
        seed=seed,
        device=loading.device,
        checkpoint_seconds=checkpoint_seconds,
    )
    text.show(summary, json, text.predictor)


def calibrate(
    *,
    policy: options.AnyController = None,
    env: options.Env,
    predictor: Annotated[str, Option(metavar="FILE", help="A predictor file, a guard file or a zoo: name.")],
    out: options.GuardOut,
    rate: options.Rate = 0.001,
    steps: Annotated[int | None, Option(help="Clean steps to play.  [default: 40000, without --minutes]")] = None,
    minutes: options.Minutes = None,
    distance: Annotated[str, Option(help="For the preset paper: l1, chi2 or intersection.")] = "l1",
    temperature: Annotated[
        float | None, Option(help="Of the preset paper's softmax.  [default: the spread of Q-values, or 1]")
    ] = None,
    predicted_frames: Annotated[str, Option(help="For the preset paper: newest or all.")] = "newest",
    snap_levels: Annotated[
        int, Option(help="For the preset paper: predicted pixels this near the background become the background.")
    ] = 4,
    seed: options.Seed = 0,
    force: options.Force = False,
    loading: options.Loading,
    playing: options.Playing,
    json: options.Json = False,
) -> None:
    """Find a guard's thresholds on clean episodes."""
    from visual_foresight.cli.info import describe
    from visual_foresight.core.folders import require_writable
    from visual_foresight.defences.foresight.detectors import ActionDistance
    from visual_foresight.defences.foresight.presets import SNAP_LEVELS, Preset
    from visual_foresight.fitting.calibrate import calibrate

    paper = Preset(ActionDistance(distance, temperature), predicted_frames=predicted_frames, snap_levels=snap_levels)
    agent = loading.policy(policy, playing.sample)
    if not agent and paper != Preset(snap_levels=SNAP_LEVELS):
        raise SettingError("The preset paper compares actions, so its settings need --policy.")
    pool = playing.pool(env, agent)
    require_writable(out, force)
    guard = calibrate(agent, pool, predictor, rate=rate, steps=steps, minutes=minutes, seed=seed, paper=agent and paper)
    guard.save(out)
    text.show(describe(out), json, text.guard)


def export(
    *,
    guard: options.Guard,
    out: Annotated[str, Option(metavar="FILE", help="The ONNX file to write.")],
    policy: Annotated[str | None, Option(metavar="P", help="The guard's policy, unless that is a zoo: one.")] = None,
    preset: options.Preset = "default",
    monitor: options.Monitor = False,
    greedy: Annotated[bool, Option("--greedy", help="Export a guard that was fitted with --sample.")] = False,
    envs: Annotated[int, Option(help="How many envs the graph steps at once.")] = 1,
    force: options.Force = False,
    loading: options.Loading,
    json: options.Json = False,
) -> None:
    """Write the whole guarded step as one ONNX file, with its state as inputs and outputs."""
    from visual_foresight.core.folders import require_writable
    from visual_foresight.defences.foresight.guard import Guard
    from visual_foresight.export.onnx_file import export

    agent = loading.policy(policy)
    loaded = Guard.load(guard, agent, preset=preset, monitor=monitor, sample=False if greedy else None)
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
    from visual_foresight.core.progress import Budget
    from visual_foresight.paper.agents.dqn import run_folders, train_agent
    from visual_foresight.paper.agents.recipe import Recipe

    budget, recipe = Budget(steps, minutes), Recipe(dropout=dropout).changed(changes or [])
    train = partial(train_agent, recipe=recipe, init=init, device=device, checkpoint_seconds=checkpoint_seconds)
    summaries = [train(env, folder, budget, seed=each) for each, folder in run_folders(out, seed, runs).items()]
    text.show({"runs": summaries}, json, text.agents)
