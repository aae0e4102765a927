"""The members of `auto`. Each makes candidates for some envs of a search, in about `steps` passes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from visual_foresight.attacks.ascent import with_momentum
from visual_foresight.attacks.context import AttackContext
from visual_foresight.attacks.misleading import spotted
from visual_foresight.attacks.search import Search
from visual_foresight.attacks.square import with_square
from visual_foresight.attacks.threats import most_useful

Member = Callable[[Search, Tensor, int], None]

MOMENTUM, WARMTH = 0.5, 0.9  # the weights of the last iteration's velocity, and of an earlier step's
RETRY_EVERY = 20  # steps, after which what was given up is tried again
PIXEL_SHARES = (1 / 256, 1 / 64, 1 / 32, 1 / 16, 1 / 4)
THRIFT = 1 / 3  # more pixels must gain more than this power of their number
COLLAPSE = 0.25  # if only this share of what last got through still does, the number is searched for afresh
FICKLE = 0.3  # the further the recent harm lies below this, the sooner another glare is tried
FAINTER = (0.75, 0.5, 0.25)


def climb(route: str, search: Search, envs: Tensor, steps: int) -> None:
    """Ascend in shrinking steps, from where this route's gradients last pointed."""
    context = search.context(envs)
    velocity = _recalled(context, route)
    is_known = velocity != 0
    heading = velocity if is_known.all() else torch.where(is_known, velocity, context.random_corner() - context.clean)
    candidate = context.stepped(context.clean, heading, 1)
    velocity, momentum = WARMTH * velocity, max(MOMENTUM, context.threat.least_momentum)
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
    velocity = with_momentum(search.gradient(envs, context.clean, "around"), _recalled(context, "few"), MOMENTUM)
    counts = _best_counts(search, envs, velocity, search.last_seen())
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
            _remember(search.context(envs), "few", velocity)


def _best_counts(search: Search, envs: Tensor, slope: Tensor, unchanged: Tensor) -> Tensor:
    """The numbers of pixels at which most of the change gets through the defence, measured along `slope`.

    `unchanged` is what the defence makes of the clean pixels. The harm is too coarse a guide, and so is the plain
    sum: by either, the number drifts up to where the defence stops nearly everything, and stays there.
    """
    context = search.context(envs)
    area, tried = context.clean[0, 0].numel(), []
    for state in context.states:
        count = state.notes.get("pixels") if state.step % RETRY_EVERY else None
        tried.append(
            [count, count * 2 ** state.rng.uniform(-0.7, 0.7)] if count else [area * each for each in PIXEL_SHARES]
        )
    counts, most = slope.new_ones(len(envs)), slope.new_full((len(envs),), -torch.inf)
    for place in range(max(map(len, tried))):
        rows = torch.tensor([row for row, each in enumerate(tried) if place < len(each)], device=envs.device)
        count = slope.new_tensor([each[place] for each in tried if place < len(each)]).clamp(1, area)
        search.judge(envs[rows], _on_few(search.context(envs[rows]), slope[rows], count))
        through = ((search.last_seen() - unchanged[rows]) * slope[rows]).sum((1, 2, 3)) / count**THRIFT
        counts[rows], most[rows] = torch.where(through > most[rows], count, counts[rows]), through.fmax(most[rows])
    for state, count, now in zip(context.states, counts.tolist(), most.tolist(), strict=True):
        is_lost = now < COLLAPSE * state.notes.get("passed", 0)
        state.notes |= {"pixels": 0 if is_lost else count, "passed": now}
    return counts


def _on_few(context: AttackContext, slope: Tensor, counts: Tensor) -> Tensor:
    lowest, highest = context.limits
    moved = torch.where(slope > 0, highest, lowest)
    if context.threat.name == "l2":  # each pixel gets an even share of the length
        reach = context.threat.size / (counts * context.spec.colours).sqrt().view(-1, 1, 1, 1)
        moved = moved.clamp(context.clean - reach, context.clean + reach)
    return most_useful(context.clean, moved, slope, counts, context.spec.colours)


def glare(search: Search, envs: Tensor, steps: int) -> None:
    """All pixels are darker but the most useful, or brighter. A defence may take that for a new exposure or scene."""
    context = search.context(envs)
    if context.threat.name != "linf":
        return
    for state in context.states:
        if "glare" not in state.notes or state.notes["harm"] < FICKLE * state.rng.random():
            state.notes["glare"] = state.rng.integers(2), state.rng.choice(PIXEL_SHARES[1:])
    is_dark, share = context.clean.new_tensor([state.notes["glare"] for state in context.states]).unbind(1)
    with_spots, velocity = partial(spotted, context, is_dark > 0, share=share), _recalled(context, "glaring")
    for _ in range(steps):
        velocity = with_momentum(search.gradient(envs, with_spots(velocity), "around"), velocity, WARMTH)
    _remember(context, "glaring", velocity)
    search.judge(envs, with_spots(velocity))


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


def decoys(search: Search, envs: Tensor, steps: int) -> None:
    """A patch shows a copy of something that moves. At a fixed offset it moves as real things do, and is let in."""
    context = search.context(envs)
    if context.region is None:
        return
    sources = replace(context, region=None).moving_places
    for query in range(steps + 1):
        offsets = []
        for state, inside, moving in zip(context.states, context.moving_places, sources, strict=True):
            to, origin = (each[state.rng.integers(len(each))] for each in (inside, moving or inside))
            fresh = to[0] - origin[0], to[1] - origin[1]
            offsets.append(fresh if query else state.notes.get("offset", fresh))
        before = search.harm[envs]
        search.judge(
            envs, torch.stack([each.roll(by, (1, 2)) for each, by in zip(context.clean, offsets, strict=True)])
        )
        for row in (search.harm[envs] > before).nonzero()[:, 0].tolist():
            context.states[row].notes["offset"] = offsets[row]


def _keys(context: AttackContext, name: str) -> list[str]:
    """The worst action changes from step to step, so a direction is kept for each."""
    if context.policy.output == "actions":
        return [name] * len(context.states)
    return [f"{name} {action}" for action in context.reference.argmin(1).tolist()]


def _recalled(context: AttackContext, name: str) -> Tensor:
    """What was kept for this step's worst action, or else the latest."""
    blank, keys = torch.zeros_like(context.clean[0]), _keys(context, name)
    return torch.stack(
        [state.notes.get(key, state.notes.get(name, blank)) for state, key in zip(context.states, keys, strict=True)]
    )


def _remember(context: AttackContext, name: str, rows: Tensor) -> None:
    for state, key, row in zip(context.states, _keys(context, name), rows, strict=True):
        state.notes[name] = state.notes[key] = row.clone()  # a view would keep the whole batch alive


# Each member, and its passes as a share of the attack's `steps`. Those that cost least for what they find come first.
MEMBERS: dict[str, tuple[Member, float]] = {
    "transfer": (partial(climb, "bare"), 0.5),
    "few pixels": (few_pixels, 0.4),
    "identity": (partial(climb, "around"), 0.7),
    "gradient": (partial(climb, "through"), 1),
    "glare": (glare, 0.4),
    "decoys": (decoys, 1),
    "fainter": (fainter, 0),
    "squares": (squares, 1),
}
