"""The members of `auto`. Each makes candidates for some envs of a search, in about `steps` passes."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import with_momentum
from visual_foresight.attacks.context import AttackContext
from visual_foresight.attacks.search import Search
from visual_foresight.attacks.square import with_square
from visual_foresight.attacks.threats import most_useful

Member = Callable[[Search, Tensor, int], None]

MOMENTUM = 0.5
PIXEL_SHARES = (1 / 256, 1 / 64, 1 / 32, 1 / 16, 1 / 4)
FAINTER = (0.75, 0.5, 0.25)


def climb(route: str, search: Search, envs: Tensor, steps: int) -> None:
    """Ascend in shrinking steps, from where this route's gradients pointed at the last step."""
    context = search.context(envs)
    velocity = _recalled(context, route)
    candidate = context.stepped(
        context.clean, torch.where(velocity == 0, context.random_corner() - context.clean, velocity), 1
    )
    velocity, momentum = MOMENTUM * velocity, max(MOMENTUM, context.threat.least_momentum)
    for step in range(steps):
        velocity = with_momentum(search.gradient(envs, candidate, route), velocity, momentum)
        _remember(context, route, velocity)
        candidate = context.stepped(candidate, velocity, 2 * (1 - step / steps) ** 2)
        if not (going := ~search.is_done[envs]).any():
            return
        if not going.all():
            envs, candidate, velocity = envs[going], candidate[going], velocity[going]
            context = search.context(envs)
    search.judge(envs, candidate)


def few_pixels(search: Search, envs: Tensor, steps: int) -> None:
    """Spend the whole bound on the most useful pixels. Their number is searched for, and kept for the next step."""
    context = search.context(envs)
    velocity = with_momentum(search.gradient(envs, context.clean, "around"), None, 1)
    area = context.clean[0, 0].numel()
    known = [state.notes.get("pixels", 0) if state.notes["credit"].get("few pixels") else 0 for state in context.states]
    tried = [
        [count, count * 2 ** state.rng.uniform(-0.7, 0.7)] if count else [share * area for share in PIXEL_SHARES]
        for count, state in zip(known, context.states, strict=True)
    ]
    counts, most_harm = velocity.new_ones(len(envs)), velocity.new_full((len(envs),), -torch.inf)
    for place in range(max(map(len, tried))):
        rows = torch.tensor([row for row, each in enumerate(tried) if place < len(each)], device=envs.device)
        count = velocity.new_tensor([each[place] for each in tried if place < len(each)]).clamp(1, area)
        harm = search.judge(envs[rows], _on_few(search.context(envs[rows]), velocity[rows], count))
        counts[rows], most_harm[rows] = (
            torch.where(harm > most_harm[rows], count, counts[rows]),
            torch.fmax(harm, most_harm[rows]),
        )
    for state, count in zip(context.states, counts.tolist(), strict=True):
        state.notes["pixels"] = count
    for step in range(steps + 1):
        going = ~search.is_done[envs]
        envs, counts, velocity = envs[going], counts[going], velocity[going]
        if not len(envs):
            return
        candidate = _on_few(search.context(envs), velocity, counts)
        if step == steps:
            search.judge(envs, candidate)
        else:
            velocity = with_momentum(search.gradient(envs, candidate, "around"), velocity, 1)


def _on_few(context: AttackContext, slope: Tensor, counts: Tensor) -> Tensor:
    lowest, highest = context.limits
    moved = torch.where(slope > 0, highest, lowest)
    if context.threat.name == "l2":  # each pixel gets an even share of the length
        reach = context.threat.size / (counts * context.spec.colours).sqrt().view(-1, 1, 1, 1)
        moved = moved.clamp(context.clean - reach, context.clean + reach)
    return most_useful(context.clean, moved, slope, counts, context.spec.colours)


def fainter(search: Search, envs: Tensor, steps: int) -> None:
    """A defence may let a small change through, and stop a large one."""
    clean = search.context(envs).clean
    strongest = search.context(envs).stepped(clean, _recalled(search.context(envs), "bare"), 1)
    for share in FAINTER:
        search.judge(envs, torch.lerp(clean, strongest, share))


def squares(search: Search, envs: Tensor, steps: int) -> None:
    """Random search from the best candidate so far, which needs no gradient."""
    context = search.context(envs)
    if (unjudged := search.harm[envs].isinf()).any():
        search.judge(envs[unjudged], (context.clean + _recalled(context, "change"))[unjudged])
    for query in range(steps):
        if not len(envs := envs[~search.is_done[envs]]):
            return
        search.judge(envs, with_square(search.context(envs), search.best[envs], query / steps))


def _recalled(context: AttackContext, name: str) -> Tensor:
    return torch.stack(
        [
            state.notes.get(name, torch.zeros_like(clean))
            for state, clean in zip(context.states, context.clean, strict=True)
        ]
    )


def _remember(context: AttackContext, name: str, rows: Tensor) -> None:
    for state, row in zip(context.states, rows, strict=True):
        state.notes[name] = row


# Each member, and its passes as a share of the attack's `steps`. Those that cost least for what they find come first.
MEMBERS: dict[str, tuple[Member, float]] = {
    "transfer": (partial(climb, "bare"), 0.5),
    "few pixels": (few_pixels, 0.4),
    "identity": (partial(climb, "around"), 0.7),
    "gradient": (partial(climb, "through"), 1),
    "fainter": (fainter, 0),
    "squares": (squares, 1),
}
