"""Results as lines for a person to read."""

import json
import shlex
from collections.abc import Callable, Iterator
from typing import Any

Document = dict[str, Any]
Lines = Iterator[str]


def show(document: Any, as_json: bool, render: Callable[[Document], Lines]) -> None:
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
    yield f"Episodes: {scores} ({document['distinct_games']} of {len(returns)} distinct)"
    if any(cut):
        yield f"* {sum(cut)} of {len(cut)} episodes hit the step limit, so those scores are partial"
    if (sticky := document["env"].get("sticky")) is not None:
        yield f"Sticky actions: {sticky:g}" if sticky else "No sticky actions"
    yield f"Actions: {document['actions']}"
    if attack := document["attack"]:
        size = "" if attack["eps"] is None else f" at {_levels(attack['eps'])}"
        size += f" within {attack['threat']} {attack['size']:g}" if attack["threat"] in ("l2", "l0") else ""
        yield (
            f"Attack: {attack['name']}{size} on the {attack['surface']} surface, {attack['frames']} frames; "
            f"{attack['attacked_steps']:,} steps attacked, {_percent(attack['actions_changed'])} changed the action"
        )
        norm = attack["measured_norm"]
        yield f"Largest change to a frame: {_levels(norm['linf'])}, {norm['l0']:,} pixels, L2 {norm['l2']:.3g}"
        if wins := attack.get("wins"):
            yield f"Steps won by each member: {', '.join(f'{name} {count:,}' for name, count in wins.items())}"
    if seen := document["guard"]:
        incidents = "" if seen["incidents"] is None else f", {seen['incidents']} incidents"
        yield f"Guard: alarms on {_percent(seen['alarm_rate'])} of steps{incidents}"
    if (causes := document.get("causes")) and causes["steps"]:
        yield f"Steps by cause: {', '.join(f'{name} {count:,}' for name, count in causes['steps'].items())}"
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
        yield (
            f"Preset {name}: threshold {preset['threshold']:.4g}, from {found['steps']:,} clean steps; "
            f"false alarms asked {_percent(found['rate'])}, {_bound(found['rate_at_most'], found['ended_games'])}"
        )
        if not found["supported"]:
            yield f"  Too little play to vouch for {found['rate']:.2g}. Give calibration more steps or minutes."
        if preset["camera"]:
            yield from _camera(preset["camera"])
    if document["verdict"]:
        yield from _restoration(document["verdict"]["restoration"])
        yield from _verdict(document["verdict"])
        if document["work"]:
            yield f"The work is kept in {document['work']}. A larger budget, with --force, goes on from it."
        yield f"Next: {document['next']}"


def camera_guard(document: Document) -> Lines:
    yield f"Wrote {document['file']}"
    yield from _what_is_normal(document)
    yield "It learnt from {steps:,} steps of {episodes} episodes, in which it finds {incidents} incidents.".format(
        **document["source"]
    )


def _what_is_normal(document: Document) -> Lines:
    for camera in document["cameras"]:
        yield f"{camera['name']}: {' '.join(camera['normal'])}"


def _camera(norms: Document) -> Lines:
    yield f"  The camera's usual noise is {' and '.join(f'{each:.1f}' for each in norms['noise'])} gray levels."
    if norms["horizon"]:
        yield f"  A frozen or lost picture is bridged for up to {norms['horizon']} steps."
    else:
        yield "  The prediction is worth no more than a stale frame, so a frozen or late picture is only named."
    if not norms["looks_ahead"]:
        yield "  Acting on the predicted present lowered the score, so a delay is only named."
    if norms["delay_steps"]:
        yield f"  A delay shows in the actions within about {norms['delay_steps']} steps."


def _bound(rate: float | None, ended: int) -> str:
    if rate is None:
        return f"but too few episodes ended ({ended}) to bound the rate"
    return f"at most {_percent(rate)} with 95% confidence"


def _restoration(choice: Document) -> Lines:
    does = f"restores {choice['restores']}" if choice["restores"] else "only watches"
    yield f"The guard {does}. On {choice['steps']:,} held-out steps ({choice['ended_episodes']} episodes ended):"
    for each in choice["tried"]:
        measure = "action_loss" if "action_loss" in each else "changed_share"
        played = "; score {guarded:.4g} against {clean:.4g} in {episodes} episodes"
        yield (
            f"  Restoring {each['restores']} is {'' if each['harmless'] else 'not shown to be '}harmless: "
            f"{measure.replace('_', ' ')} {each[measure]:.3f}, at most {each[measure + '_at_most']:.3f}"
            + (played.format(**each["scores"]) if each["scores"] else "")
        )


def _verdict(found: Document) -> Lines:
    scores, losses, attack = found["scores"], found["action_loss"], found["attack"]
    attacked = f"Under {attack['name']} at {attack['eps'] * 255:.0f}/255"
    alarms = found["false_alarms"]
    bound = _bound(alarms["rate_at_most"], alarms["ended_episodes"])
    yield f"False alarms: {alarms['alarms']:,} in {alarms['steps']:,} held-out steps, {bound}"
    cut = f", with a step limit of {found['max_steps']:,}" * found["cut"]
    yield f"On {found['games']} more episodes ({found['steps']:,} steps{cut}):"
    if scores:
        yield "  Clean: {guarded:.4g} with the guard, {clean:.4g} without, {random:.4g} at random".format(**scores)
        yield f"  {attacked}: {scores['attacked_guarded']:.4g} with the guard, {scores['attacked']:.4g} without"
    elif not losses:
        clean, bare, guarded = (found["pixel_error"][name] for name in ("guarded", "attacked", "attacked_guarded"))
        yield f"  With no policy, only pixels are compared. The guard moves clean ones by {clean:.2f} gray levels"
        yield f"  {attacked}: they are off by {guarded:.2f} levels with the guard, {bare:.2f} without"
    else:
        yield f"  A log cannot be played, so there are no scores. Clean action loss (0 to 1): {losses['guarded']:.3f}"
        yield f"  {attacked}: {losses['attacked_guarded']:.3f} with the guard, {losses['attacked']:.3f} without"
    yield f"  Alarms on {_percent(found['attack_alarm_rate'])} of the attacked steps"
    if found["threats"]:
        yield "  Action loss (0 to 1) in a short screening under auto, with the guard and without:"
    for each in found["threats"]:
        yield "    {threat} {size}: {action_loss[guarded]:.2f} and {action_loss[bare]:.2f} over {steps:,} steps".format(
            **each
        )
    yield f"  A guarded step takes {found['step_milliseconds']:.1f} ms in torch"
    yield from (f"Problem: {problem}" for problem in found["problems"])


def next_command(policy: str | None, env: str | None, guard: str, given: Document) -> str:
    words = ["foresight", *(["audit", "--env", env] if env and policy else ["scan", "LOG"])]
    words += [*(["--policy", policy] if policy else []), "--guard", guard, *["--trust"] * given["trust"]]
    words += ["--sample"] * bool(env and given["sample"])
    for name in ("output", "input_range", "chunk", "layout", *(("sticky", "noise") if policy else ())):
        if (value := given[name]) is not None and (name != "noise" or value):
            words += [f"--{name.replace('_', '-')}", value if isinstance(value, str) else f"{value:g}"]
    return shlex.join(words)


def audit(document: Document) -> Lines:
    from visual_foresight.report.audit import wide_table
    from visual_foresight.report.leaderboard import parts

    table, audits = wide_table(document), parts(document)
    widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)]
    yield from ("".join(map(str.ljust, row, widths)).rstrip() for row in table)
    if not audits[0]["headline"]:
        yield "A screening: {games} episodes of {max_steps} steps. Publish only what --full gives.".format(
            **audits[0]["scale"]
        )
    checks = [check for part in audits for check in part["checks"]]
    yield f"Checks on the attacker: {sum(check['passed'] for check in checks)} of {len(checks)} passed"
    yield from ("  FAILED for {defence}. {claim}: {detail}".format(**check) for check in checks if not check["passed"])
    masked = (each for part in audits for each in part["defences"] if each["masked"])
    yield from ("The gradients of {name} look masked: {masked}".format(**each) for each in masked)
    yield from (f"Not run: {note}" for note in dict.fromkeys(note for part in audits for note in part["left_out"]))
    yield from _failures(document)
    yield f"Report: {document['page']}"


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
    yield from _incidents_and_findings(document)
    yield f"Scores: {document['scores']}"
    yield f"Report: {document['page']}"


def dataset_scan(document: Document) -> Lines:
    yield from _what_is_normal(document)
    yield "{steps:,} steps in {episodes} episodes: {} incidents".format(len(document["incidents"]), **document)
    yield from _incidents_and_findings(document)
    yield f"Report: {document['page']}"


def _incidents_and_findings(document: Document) -> Lines:
    for each in document["incidents"][:20]:
        cause = f": {each['message']}" if each["message"] else ""
        yield f"  episode {each['episode']}, steps {each['first_step']} to {each['last_step']}{cause}"
    for each in (findings := document["findings"])[:20]:
        yield "Finding" + ("" if each["episode"] is None else f" in episode {each['episode']}") + f": {each['message']}"
    if findings[20:]:
        yield f"{len(findings) - 20:,} more findings are in scan.json."


def export(document: Document) -> Lines:
    yield f"Wrote {document['file']} ({document['bytes'] / 1e6:.1f} MB)"


def recording(document: Document) -> Lines:
    yield f"{document['recording']} holds {document['steps']:,} steps of {document['games']} episodes"


def predictor(document: Document) -> Lines:
    yield f"Wrote {document['predictor']} after {document['updates']:,} updates"
    yield _held_out(document["held_out"])
    yield from (f"Problem: {problem}" for problem in document["problems"])


def agents(document: Document) -> Lines:
    for run in document["runs"]:
        score = run["recent_training_score"]
        level = "no episode has ended yet" if score is None else f"recent training episodes score {score:.1f}"
        yield f"Wrote {run['agent']} after {run['steps']:,} steps; {level}"


def demo(document: Document) -> Lines:
    yield f"{document['game']}, {document['attack']}"
    for name, played in document["plays"].items():
        yield f"  {name:<9}{played['mean_return']:>6g}" + ("  (hit the step limit)" if played["cut"][0] else "")
    yield "Action loss (0 to 1) in other trouble, with the guard and without:"
    for name, clip in document["clips"].items():
        guarded, bare = (clip[each]["action_loss"]["mean"] for each in ("guarded", "bare"))
        cause = next(iter((clip["guarded"]["causes"] or {}).get("steps", ())), "none")
        yield f"  {name}: {guarded:.2f} and {bare:.2f}; cause: {cause}"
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
