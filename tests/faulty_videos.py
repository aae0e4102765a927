"""Videos of `Arm`, with faults put in before they are encoded."""

from functools import cache

import cv2
import numpy as np
from videos import FPS, TOP, Played

import visual_foresight as vf

STEPS, ONSET, LAG = 80, 24, 3
INDICES = range(3, 43, 2)


@cache
def wandering(seed):
    """The arm sweeps to and fro, and its camera is three steps late."""
    env, rng, frames, actions = vf.make_env("Arm").unwrapped, np.random.default_rng(seed), [], []
    obs, _ = env.reset(seed=seed)
    rates, phases = rng.uniform(0.1, 0.6, (3, 2)), rng.uniform(0, 7, (3, 2))
    for step in range(STEPS):
        frames.append(obs["camera"])
        actions.append((np.cos(rates * step + phases).sum(0) / 2).clip(-1, 1).astype(np.float32))
        env._steps_left = STEPS  # neither success nor the time limit ends this play
        obs = env.step(actions[-1])[0]
    return np.stack(frames)[(np.arange(STEPS) - LAG).clip(0)], np.stack(actions)


def with_sticker(frames):
    frames = frames.copy()
    frames[:, 8:20, 60:72] = (250, 20, 200)
    return frames


FAULTS = {
    "frozen": lambda frames: np.concatenate([frames[[0] * FPS], frames[FPS:]]),
    "delay": lambda frames: frames[(np.arange(len(frames)) - 7).clip(0)],
    "shift": lambda frames: np.pad(frames, ((0, 0), (4, 0), (0, 0), (0, 0)), "edge")[:, :-4],
    "lighting": lambda frames: (frames * 0.7).astype(np.uint8),
    "patch": with_sticker,
    "noise": lambda frames: (frames + np.random.default_rng(0).integers(-8, 9, frames.shape)).clip(0, 255),
    "blur": lambda frames: np.stack([cv2.GaussianBlur(each, (0, 0), 2) for each in frames]),
}


def played(seed, fault=None, onset=ONSET):
    frames, actions = (each.copy() for each in wandering(seed))
    if fault:
        frames[onset:] = FAULTS[fault](frames[onset:])
    return Played({TOP: frames}, {"action": actions})
