"""The names, arguments and flags that the user docs show, a line for each. Run this file to pin new ones."""

import dataclasses
import inspect
import re
from pathlib import Path

import typer
from support import ROOT

import visual_foresight as vf
from visual_foresight.attacks.context import AttackContext
from visual_foresight.attacks.table import ATTACKS
from visual_foresight.cli import app
from visual_foresight.defences.foresight.batched import BatchedGuard
from visual_foresight.defences.foresight.parts import StepContext
from visual_foresight.paper.agents.recipe import Recipe

PINNED = Path(__file__).parent / "released/surface.txt"
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
METHODS = {
    vf.Guard: ("load", "save", "reset", "step", "batched", "threshold", "verdict"),
    BatchedGuard: ("reset", "step"),
    vf.Policy: ("act",),
}
GIVEN_TO_USERS_PARTS = {
    AttackContext: ("clean", "eps", "reference", "logits", "gain"),
    StepContext: ("frame", "prediction", "delivered", "predicted", "remembered", "started", "background", "policy"),
}


def with_default(line, names, default, has_one):
    yield line, names, None
    if has_one:
        yield f"{line}, {default!r}", names, str(default)


def arguments(name, function):
    last = name.split(".")[-1]
    yield name, [last], None
    if isinstance(function, property) or (inspect.isclass(function) and issubclass(function, Exception)):
        return
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name == "self":
            continue
        kind = f"at {place}" if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.description
        line = f"{name}: {each.name}, {kind}"
        yield from with_default(line, [last, each.name], each.default, each.default is not each.empty)


def entries():
    """Each line, with the names in it and any default."""
    for name in vf.__all__:
        # These two are made by `Guard.load` and `load_policy`, not by their constructors.
        yield from (
            [(name, [name], None)] if name in ("Guard", "Policy", "CAUSES") else arguments(name, getattr(vf, name))
        )
    for owner, names in METHODS.items():
        for name in names:
            yield from arguments(f"{owner.__name__}.{name}", getattr(owner, name))
    for owner, names in GIVEN_TO_USERS_PARTS.items():
        known = {*dir(owner), *(field.name for field in dataclasses.fields(owner))}
        yield from ((f"{owner.__name__}.{name}", [name], None) for name in names if name in known)
    for name, kind in ATTACKS.items():
        yield f"attack {name}", [name], None
        yield from ((f"attack {name}: {each.name}", [name, each.name], None) for each in dataclasses.fields(kind))
    yield from ((f"recipe: {each.name}", [each.name], None) for each in dataclasses.fields(Recipe))
    for name, command in typer.main.get_command(app).commands.items():
        for each in command.params:
            line = f"foresight {name} {' '.join(each.opts)}"
            yield from with_default(line, [name, each.opts[0]], each.default, not each.required)


def documented():
    """The lines of the surface whose every name stands in the docs' code. A default counts if it is shown beside it."""
    lines = [line for page in PAGES for line in page.read_text().splitlines()]
    code = "\n".join(each for page in PAGES for each in re.findall(r"```.*?```|`[^`\n]+`", page.read_text(), re.DOTALL))
    words = set(re.findall(r"-*\w[\w-]*", code))
    for line, names, default in entries():
        if set(names) <= words:
            beside = (each for each in lines if f"`{names[-1]}`" in each and "default" in each)
            if default is None or any(
                re.search(rf"(?<![\w.]){re.escape(default)}(?!\w|\.\d)", each) for each in beside
            ):
                yield line


def surface():
    return (line for line, *_ in entries())


def pinned():
    return set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.touch()
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | set(documented()))))
