"""Put a trained agent or a calibrated guard into the zoo, and write its card.

    python scripts/ship.py agent runs/pong/agent.safetensors --command "foresight train-agent ..."
    python scripts/ship.py guard runs/pong.guard --command "foresight record ..." --command ...

An agent is scored as shipped, in half precision, on seeds that no training uses.
"""

import argparse
import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import visual_foresight as vf
from visual_foresight import zoo
from visual_foresight.core.files import Header, load_json, load_tensors, save_json, write_atomically
from visual_foresight.envs.atari import PROTOCOL_STICKY
from visual_foresight.envs.named import title, zoo_folder
from visual_foresight.envs.pool import EnvPool
from visual_foresight.fitting.restoration_choice import candidates
from visual_foresight.predictors.stored import load_predictor

CLONE_EPISODES = 50
METHOD = "dueling head, n-step returns, prioritised replay, held random actions, averaged target network"
OPTIONS = {
    "gap_weight": "advantage learning",
    "action_sharing": "steps shared between similar actions",
    "weight_decay": "weight decay",
    "shift": "random shifts",
}


def agent_card(path: Path, header: Header) -> dict[str, Any]:
    training, scores = header["training"], {}
    for name, sticky in (("plain", 0.0), ("sticky", PROTOCOL_STICKY)):
        scores[name] = _scores(path, EnvPool(training["settings"]["game"], sticky), episodes=10)
    return {
        "seed": training["settings"]["seed"],
        "steps": training["inherited_steps"] + training["steps"],
        "method": ", ".join([METHOD, *(words for name, words in OPTIONS.items() if training["settings"].get(name))]),
        "recipe": training["settings"],
        "scores": scores,
    }


def clone_card(path: Path, header: Header) -> dict[str, Any]:
    """The card of the policy of Arm or Doom. Its score with the image blanked shows that it needs the camera."""
    settings: dict[str, dict[str, Any]] = {
        "plain": {},
        "image_blanked": {"attacker": vf.Attacker("brightness", size=-255)},
        "random": {"explore": 1},
        "pgd": {"attacker": vf.Attacker("pgd", "8/255")},
    }
    return dict(header["training"]) | {
        "scores": {
            name: _scores(path, title(header["network"]), CLONE_EPISODES, **each) for name, each in settings.items()
        }
    }


def _scores(path: Path, env: Any, episodes: int, **settings: Any) -> dict[str, Any]:
    result: Any = vf.evaluate(path, env, episodes=episodes, seed=0, **settings)
    return {key: result[key] for key in ("mean_return", "interval", "returns", "cut", "distinct_games")}


def guard_card(path: Path, header: Header) -> dict[str, Any]:
    training, restoration = header["training"], header["presets"]["default"]["restoration"]
    named = candidates(load_predictor(path)[0])
    return {
        "seed": training["seed"],
        "recorded_steps": training["recording"]["steps"],
        "updates": training["updates"],
        "held_out": training["held_out"],
        "restores": next(name for name, each in named.items() if asdict(each).items() <= restoration.items()),
        "calibration": {name: preset["calibration"] for name, preset in header["presets"].items()},
        "camera": header["presets"]["default"]["camera"],
        "verdict": header["verdict"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["agent", "guard"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--command", action="append", required=True, help="each command that made it, in order")
    given = parser.parse_args()

    header, _ = load_tensors(given.file, given.kind)
    settings = header["training"]["settings"] if given.kind == "agent" else header["env"]
    game = title(header.get("network") or settings["game"])
    folder = zoo.FOLDER / zoo_folder(game)
    if given.kind == "agent":
        card = {"name": zoo.PREFIX + folder.name, "game": game}
        entry = (clone_card if "network" in header else agent_card)(given.file, header)
        (folder / "guard.safetensors").unlink(missing_ok=True)  # it was calibrated for the agent being replaced
    else:
        vf.Guard.load(given.file, zoo.PREFIX + folder.name)
        card, entry = load_json(folder / zoo.CARD, "card"), guard_card(given.file, header)
    weights = given.file.read_bytes()
    write_atomically(folder / f"{given.kind}.safetensors", weights)
    entry = {"commands": given.command, "sha256": hashlib.sha256(weights).hexdigest(), **entry}
    save_json(folder / zoo.CARD, "card", card | {given.kind: entry})


if __name__ == "__main__":
    main()
