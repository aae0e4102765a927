"""The preset `paper`, with Figure 6's rate of false alarms, against attacks that are stronger than the study's.

python benchmarks/paper_attacked.py
"""

import torch
from formatting import RESULTS, score, table

import visual_foresight as vf
from visual_foresight.core.files import Header, load_json, save_json

RESULT = RESULTS / "paper_attacked.json"
GAMES = ("Pong", "Freeway")
RATE, CALIBRATION_STEPS = 0.1, 10_000
EPISODES: Header = {"episodes": 10, "seed": 600, "max_steps": 2000}
ATTACKS: dict[str, Header | None] = {
    "No attack": None,
    "FGSM, 1/255": {"attack": "fgsm", "eps": "1/255", "objective": "worst"},
    "FGSM, 8/255": {"attack": "fgsm", "eps": "8/255", "objective": "worst"},  # too large for the snap
    "`auto` with 5 steps, 1/255": {"attack": "auto", "eps": "1/255", "steps": 5},
    "`auto` with 25 steps, 1/255": {"attack": "auto", "eps": "1/255", "steps": 25},
}
KEPT = ("returns", "mean_return", "cut", "distinct_games", "action_loss", "guard")


def measured(game: str) -> Header:
    shipped = vf.Guard.load(f"zoo:{game.lower()}")
    presets = {"default": shipped.file.presets["paper"]}
    guard = vf.calibrate(shipped.policy, game, shipped, rate=RATE, steps=CALIBRATION_STEPS, presets=presets)

    def played(defence: vf.Guard | None, attack: Header | None) -> Header:
        attacker = vf.Attacker(**attack) if attack else None
        result: Header = dict(vf.evaluate(guard.policy, game, guard=defence, attacker=attacker, **EPISODES))
        return {key: result[key] for key in KEPT}

    return {name: {"none": played(None, attack), "paper": played(guard, attack)} for name, attack in ATTACKS.items()}


def paper_attacked() -> str:
    games = load_json(RESULT, "result")["games"]

    def cell(result: Header) -> str:
        return score(result | {"cut": []})  # the page gives the horizon

    heading = [f"{game}, {defence}" for game in GAMES for defence in ("no defence", "foresight")]
    rows = ([name, *(cell(each) for game in GAMES for each in games[game][name].values())] for name in ATTACKS)
    return table(["Score", *heading], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    save_json(RESULT, "result", {"games": {game: measured(game) for game in GAMES}})
