"""Results as lines for a person to read."""

import json
import shlex
from collections.abc import Callable, Iterator
from typing import Any

Document = dict[str, Any]
Lines = Iterator[str]

NO_BOUND = "but no episode ended, so no rate is known"


def show(document: Document, as_json: bool, render: Callable[[Document], Lines]) -> None:
    print(json.dumps(document, indent=1, allow_nan=False) if as_json else "\n".join(render(document)))


def outline(document: Document, indent: str = "") -> Lines:
    for name, value in document.items():
        if isinstance(value, dict) and value:
            yield f"{indent}{name}:"
            yield from outline(value, indent + "  ")
        elif isinstance(value, list) and len(value) > 20:
            yield f"{indent}{name}: {len(value):,} entries"
        elif value is not None:
            yield f"{indent}{name}: {value:.6g}" if isinstance(value, float) else f"{indent}{name}: {value}"


def result(document: Document) -> Lines:
    returns, cut, bounds = document["returns"], document["cut"], document["interval"]
    spread = f", 95% interval {bounds[0]:.1f} to {bounds[1]:.1f}" if bounds else ""
    yield f"Mean return {document['mean_return']:.1f}{spread}"
    scores = " ".join(f"{score:g}{'*' * was_cut}" for score, was_cut in zip(returns, cut, strict=True))
    yield f"Games: {scores} ({document['distinct_games']} of {len(returns)} distinct)"
    if any(cut):
        yield "* cut short by a step cap, so not a whole game's score"
    if (sticky := document["env"].get("sticky")) is not None:
        yield f"Sticky actions: {sticky:g}" if sticky else "No sticky actions"
    if attack := document["attack"]:
        size = "" if attack["eps"] is None else f" at {_levels(attack['eps'])}"
        yield (
            f"Attack: {attack['name']}{size} on the {attack['surface']} surface, {attack['frames']} frames; "
            f"{attack['attacked_steps']:,} steps attacked, {_percent(attack['actions_changed'])} changed the action"
        )
        norm = attack["measured_norm"]
        yield f"Largest change to a frame: {_levels(norm['linf'])}, {norm['l0']:,} pixels, L2 {norm['l2']:.3g}"
    if seen := document["guard"]:
        yield f"Guard: alarms on {_percent(seen['alarm_rate'])} of steps, {seen['incidents']} incidents"
    if found := document["detection"]:
        precision = found["average_precision"]
        yield (
            f"Detection: average precision {'undefined' if precision is None else f'{precision:.3f}'} "
            f"({found['positives']:,} positives, {found['negatives']:,} negatives, "
            f"chance {_percent(found['chance_level'])}), recall {_percent(found['recall'])}"
        )


def guard(document: Document) -> Lines:
    yield f"Wrote {document['file']}"
    if "held_out" in document["training"]:
        yield _held_out(document["training"]["held_out"])
    for name, preset in document["presets"].items():
        found = preset["calibration"]
        bound = f"at most {found['rate_at_most']:.2g} with 95% confidence"
        yield (
            f"Preset {name}: threshold {preset['threshold']:.4g}, from {found['steps']:,} clean steps; "
            f"false alarms asked {found['rate']:.2g}, {bound if found['ended_games'] else NO_BOUND}"
        )
        if not found["supported"]:
            yield f"  Too little play to vouch for {found['rate']:.2g}. Give calibration more steps or minutes."
    if document["verdict"]:
        yield from _restoration(document["verdict"]["restoration"])
        yield from _verdict(document["verdict"])
        if document["work"]:
            yield f"The work is kept in {document['work']}. A larger budget, with --force, goes on from it."
        yield f"Next: {document['next']}"


def _restoration(choice: Document) -> Lines:
    does = f"restores {choice['restores']}" if choice["restores"] else "only watches"
    yield f"The guard {does}. On {choice['steps']:,} held-out steps ({choice['ended_episodes']} episodes ended):"
    for each in choice["tried"]:
        played = "; score {guarded:.4g} against {clean:.4g} in {episodes} episodes"
        yield (
            f"  Restoring {each['restores']} is {'' if each['harmless'] else 'not shown to be '}harmless: action loss "
            f"{each['action_loss']:.3f}, at most {each['action_loss_at_most']:.3f}"
            + (played.format(**each["scores"]) if each["scores"] else "")
        )


def _verdict(found: Document) -> Lines:
    scores, losses, attack = found["scores"], found["action_loss"], found["attack"]
    attacked = f"Under {attack['name']} at {attack['eps'] * 255:.0f}/255"
    alarms = found["false_alarms"]
    bound = f"at most {_percent(alarms['rate_at_most'])} with 95% confidence" if alarms["ended_episodes"] else NO_BOUND
    yield f"False alarms: {alarms['alarms']:,} in {alarms['steps']:,} held-out steps, {bound}"
    cut = f", each cut after {found['max_steps']:,}" * found["cut"]
    yield f"On {found['games']} more episodes ({found['steps']:,} steps{cut}):"
    if scores:
        yield "  Clean: {guarded:.4g} with the guard, {clean:.4g} without, {random:.4g} at random".format(**scores)
        yield f"  {attacked}: {scores['attacked_guarded']:.4g} with the guard, {scores['attacked']:.4g} without"
    else:
        yield f"  A log cannot be played, so there are no scores. Clean action loss (0 to 1): {losses['guarded']:.3f}"
        yield f"  {attacked}: {losses['attacked_guarded']:.3f} with the guard, {losses['attacked']:.3f} without"
    yield f"  Alarms on {_percent(found['attack_alarm_rate'])} of the attacked steps"
    yield f"  A guarded step takes {found['step_milliseconds']:.1f} ms"
    yield from (f"Problem: {problem}" for problem in found["problems"])


def next_command(subject: Any, guard: str) -> str:
    words = ["foresight", *(["audit", "--env", subject.env] if subject.env else ["scan", "LOG"])]
    words += ["--policy", subject.policy_name, "--guard", guard, *["--trust"] * subject.trust]
    for name in ("output", "input_range", "layout", "sticky", "noise"):
        if (value := getattr(subject, name)) is not None and (name != "noise" or value):
            words += [f"--{name.replace('_', '-')}", value if isinstance(value, str) else f"{value:g}"]
    return shlex.join(words)


def audit(document: Document) -> Lines:
    scale, clean = document["scale"], (document["headline"] or document["screening"])["clean"]
    if not document["headline"]:
        yield f"A screening: {scale['games']} games of {scale['max_steps']} steps. Publish only what --full gives."
    if "default" in clean:
        yield f"With no attack, default keeps {_kept(clean['default'])} of the clean score"
    yield "Retention under the worst bounded attack:"
    for case in document["worst"]:
        worst, unnoticed = case["worst"], case["worst_unnoticed"]
        notes = "; attack too weak" * worst["too_weak"]
        notes += f"; with no incident, {_kept(unnoticed)} under {unnoticed['attack']}" if unnoticed else ""
        yield f"  {case['eps']:<8}{case['defence']:<13}{_kept(worst)} under {worst['attack']}{notes}"
    yield "Checks on the attacker:"
    yield from (f"  {'passed' if c['passed'] else 'FAILED'}  {c['claim']}: {c['detail']}" for c in document["checks"])
    yield from (f"Not run: {note}" for note in document["left_out"])
    yield from _failures(document)
    yield f"Report: {document['page']}"


def _kept(row: Document) -> str:
    if row["retention"] is None:
        return "an undefined share"
    bounds = row["retention_interval"]
    return f"{row['retention']:.0%}" + (f" ({bounds[0]:.0%} to {bounds[1]:.0%})" if bounds else "")


def _failures(document: Document) -> Lines:
    yield from (f"Failed: {failure['cell']}: {failure['error']}" for failure in document.get("failures", []))


def study(document: Document) -> Lines:
    yield from (f"{each['holds']:<10}{each['claim']}: {each['here']}" for each in document.get("claims", []))
    yield from _failures(document)
    if "page" in document:
        yield f"Report: {document['page']}"


def scan(document: Document) -> Lines:
    incidents = document["incidents"]
    yield "{steps:,} steps in {episodes} episodes: {alarms:,} alarms, {} incidents".format(len(incidents), **document)
    for each in incidents[:20]:
        yield f"  episode {each['episode']}, steps {each['first_step']} to {each['last_step']}"
    yield f"Scores: {document['scores']}"
    yield f"Report: {document['page']}"


def export(document: Document) -> Lines:
    yield f"Wrote {document['file']} ({document['bytes'] / 1e6:.1f} MB)"


def recording(document: Document) -> Lines:
    yield f"{document['recording']} holds {document['steps']:,} steps of {document['games']} games"


def predictor(document: Document) -> Lines:
    yield f"Wrote {document['predictor']} after {document['updates']:,} updates"
    yield _held_out(document["held_out"])
    yield from (f"Problem: {problem}" for problem in document["problems"])


def agents(document: Document) -> Lines:
    for run in document["runs"]:
        score = run["recent_training_score"]
        level = "no game has ended yet" if score is None else f"recent training games score {score:.1f}"
        yield f"Wrote {run['agent']} after {run['steps']:,} steps; {level}"


def demo(document: Document) -> Lines:
    yield f"{document['game']}, {document['attack']}"
    for name, played in document["plays"].items():
        yield f"  {name:<9}{played['mean_return']:>6g}" + ("  (cut short)" if played["cut"][0] else "")
    yield f"Report: {document['page']}"


def _held_out(errors: Document) -> str:
    return (
        f"Held-out MSE {errors['mse']:.2e}; copying the last frame {errors['copy_last_frame_mse']:.2e}; "
        f"with the wrong actions {errors['wrong_actions_mse']:.2e}"
    )


def _levels(share: float) -> str:
    return f"{share * 255:.3g}/255"


def _percent(share: float | None) -> str:
    return "none" if share is None else f"{100 * share:.3g}%"
