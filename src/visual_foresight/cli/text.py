"""Results as lines for a person to read."""

import json
from collections.abc import Callable, Iterator
from typing import Any

Document = dict[str, Any]
Lines = Iterator[str]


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
    if attack := document["attack"]:
        yield (
            f"Attack: {attack['name']} on the {attack['surface']} surface, {attack['frames']} frames; "
            f"{attack['attacked_steps']:,} steps attacked, {_percent(attack['actions_changed'])} changed the action"
        )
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
        yield (
            f"Preset {name}: threshold {preset['threshold']:.4g}, from {found['steps']:,} clean steps; "
            f"false alarms asked {found['rate']:.2g}, at most {found['rate_at_most']:.2g} with 95% confidence"
        )
        if not found["supported"]:
            yield f"  Too little play to vouch for {found['rate']:.2g}. Give calibration more steps or minutes."


def recording(document: Document) -> Lines:
    yield f"{document['recording']} holds {document['steps']:,} steps of {document['games']} games"


def predictor(document: Document) -> Lines:
    yield f"Wrote {document['predictor']} after {document['updates']:,} updates"
    yield _held_out(document["held_out"])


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


def _percent(share: float | None) -> str:
    return "none" if share is None else f"{100 * share:.3g}%"
