"""Audit a denoiser and an attack of your own, beside the shipped guard and no defence."""

import torch

import visual_foresight as vf


def denoiser(frames: torch.Tensor) -> torch.Tensor:
    """The median of each pixel and its two neighbours in the row."""
    return torch.stack([frames.roll(shift, -1) for shift in (-1, 0, 1)]).median(0).values


def attack(context: vf.AttackContext) -> torch.Tensor:
    """Three gradient steps towards the worst action, through whichever defence it faces."""
    pixels = context.clean
    for _ in range(3):
        pixels = pixels.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(context.gain("worst")(pixels).sum(), pixels)
        pixels = (pixels + context.eps / 2 * gradient.sign()).clamp(*context.limits)
    return pixels


if __name__ == "__main__":
    report = vf.audit("zoo:pong", "Pong", guard="zoo:pong", defences={"mine": denoiser}, attacks={"mine": attack},
                      standard_attacks=["fgsm"], baselines=[], episodes=2, max_steps=100, out="audit")  # fmt: skip
    for row in report["leaderboard"]:
        print(f"{row['defence']:8} {row['threat']}  {row['attack']:5} action loss {row['action_loss']:.2f}")
