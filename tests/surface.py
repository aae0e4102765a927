"""The names, arguments and flags that users may rely on, a line for each. Run this file to pin new ones."""

import dataclasses
import inspect
from pathlib import Path

import typer

import visual_foresight as vf
from visual_foresight.attacks.scene import Scene
from visual_foresight.attacks.table import ATTACKS
from visual_foresight.cli import app
from visual_foresight.guard.guard import BatchedGuard
from visual_foresight.guard.parts import Moment
from visual_foresight.training.recipe import Recipe

PINNED = Path(__file__).parent / "released/surface.txt"
METHODS = {
    vf.Guard: ("load", "save", "reset", "step", "batched", "threshold", "verdict"),
    BatchedGuard: ("reset", "step"),
    vf.Policy: ("act",),
}
GIVEN_TO_USERS_PARTS = {
    Scene: ("clean", "eps", "reference", "logits", "gain"),
    Moment: ("frame", "prediction", "delivered", "predicted", "remembered", "started", "background", "policy"),
}


def arguments(name, function):
    yield name
    if isinstance(function, property) or (inspect.isclass(function) and issubclass(function, Exception)):
        return
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        kind = f"at {place}" if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.description
        yield f"{name}: {each.name}, {kind}" + ("" if each.default is each.empty else f", {each.default!r}")


def surface():
    for name in vf.__all__:
        # These two are made by `Guard.load` and `load_policy`, not by their constructors.
        yield from [name] if name in ("Guard", "Policy") else arguments(name, getattr(vf, name))
    for owner, names in METHODS.items():
        for name in names:
            yield from arguments(f"{owner.__name__}.{name}", getattr(owner, name))
    for owner, names in GIVEN_TO_USERS_PARTS.items():
        known = {*dir(owner), *(field.name for field in dataclasses.fields(owner))}
        yield from (f"{owner.__name__}.{name}" for name in names if name in known)
    for name, kind in (*((f"attack {name}", kind) for name, kind in ATTACKS.items()), ("recipe", Recipe)):
        yield name
        yield from (f"{name}: {field.name}" for field in dataclasses.fields(kind))
    for name, command in typer.main.get_command(app).commands.items():
        for each in command.params:
            yield f"foresight {name} {' '.join(each.opts)}" + ("" if each.required else f", {each.default!r}")


def pinned():
    return set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.touch()
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | set(surface()))))
