"""Calibrate one preset of a shipped guard again. Its networks, its restoration and its other preset stay.

python scripts/recalibrate.py zoo:pong --preset paper --steps 40000 --out pong.guard
"""

import argparse
from dataclasses import replace

import visual_foresight as vf
from visual_foresight.defences.foresight.presets import standard_presets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("--preset", choices=["default", "paper"], default="default")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--out", required=True)
    given = parser.parse_args()

    old = vf.Guard.load(given.name, preset=given.preset)
    standard = standard_presets(old.file.predictor)[given.preset]
    preset = replace(standard, detector=old.core.preset.detector, restoration=old.core.preset.restoration)
    new = vf.calibrate(old.policy, old.file.env["game"], old, steps=given.steps, presets={"default": preset})
    replace(old.file, presets=old.file.presets | {given.preset: new.core.preset}).save(given.out)


if __name__ == "__main__":
    main()
