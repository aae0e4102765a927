"""Calibrate the default preset of a shipped guard again. Its networks, its restoration and its other presets stay.

python scripts/recalibrate.py zoo:pong --steps 40000 --out pong.guard
"""

import argparse
from dataclasses import replace

import visual_foresight as vf
from visual_foresight.defences.foresight.incidents import SummedEvidence


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--out", required=True)
    given = parser.parse_args()

    old = vf.Guard.load(given.name)
    presets = {"default": replace(old.core.preset, incidents=SummedEvidence(), checks_camera=True)}
    new = vf.calibrate(old.policy, old.file.env["game"], old, steps=given.steps, presets=presets).file
    replace(new, presets=old.file.presets | new.presets).save(given.out)


if __name__ == "__main__":
    main()
