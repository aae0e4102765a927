"""Make starting weights for `train-predictor --init` from a game's own predictor and another game's selector.

    python scripts/graft.py seaquest-compact.guard zoo:chopper_command start.safetensors

What an attack looks like is much the same in every game, and takes longer to learn than the game does.
"""

import argparse
from pathlib import Path

from visual_foresight import zoo
from visual_foresight.predictors.flow import FlowConfig, FlowPredictor
from visual_foresight.predictors.stored import load_predictor, save_predictor, start_from


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("own", help="a guard or predictor of the game")
    parser.add_argument("donor", help="a guard or predictor that has a selector")
    parser.add_argument("out", type=Path)
    given = parser.parse_args()

    own, spec, origin = load_predictor(zoo.resolve(given.own, "guard"))
    donor = load_predictor(zoo.resolve(given.donor, "guard"))[0]
    if not isinstance(donor, FlowPredictor):
        parser.error(f"{given.donor} has no selector")
    network = FlowPredictor(spec, FlowConfig())
    start_from(network, own, is_same_env=True)
    weights = donor.selector.state_dict()
    if weights["position"].shape != network.selector.position.shape:
        weights["position"] = network.selector.position
    network.selector.load_state_dict(weights)
    save_predictor(given.out, network, spec, origin["env"], origin["training"])


if __name__ == "__main__":
    main()
