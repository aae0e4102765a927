"""From a step's diagnosis to its one cause, that cause's size, and the state of the incident."""

import math

import torch
from torch import Tensor

from visual_foresight.core.branching import if_any
from visual_foresight.core.cameras import by_camera
from visual_foresight.core.causes import CAUSES
from visual_foresight.core.frames import per_env
from visual_foresight.defences.foresight.camera import optics
from visual_foresight.defences.foresight.camera.check import CameraState
from visual_foresight.defences.foresight.camera.diagnosis import DENSE, FAULTS, MISSED_MOTION, UNEXPLAINED, Diagnosis
from visual_foresight.defences.foresight.camera.norms import CONCERNS
from visual_foresight.defences.foresight.camera.residuals import HARMLESS_OFFSET
from visual_foresight.defences.foresight.incidents import SummedEvidence
from visual_foresight.policies.absent import is_absent

NOTICED, AIMED = 0.25, 0.35  # of the level that opens an incident
SLIGHT = 0.75  # of the tolerance for size


def concluded(
    found: Diagnosis, incidents: SummedEvidence, was_open: Tensor, alarm: Tensor, concerns: Tensor, corrects: bool
) -> tuple[CameraState, Tensor]:
    """The next state, with its cause; and whether an incident is open. Each kind of concern adds up by itself."""
    state, tolerances = found.state, found.check.norms.tolerances
    shares = concerns / concerns.new_tensor(tolerances) if tolerances else torch.zeros_like(concerns)
    if not is_absent(found.context.policy):
        # Size is no concern unless it lies in a few pixels. A change as slight as harmless ones concerns by its aim.
        fault, unexplained, size, harm, aim = shares.unbind(1)
        is_gross = (size > SLIGHT) | found.is_faulty | ~found.check.is_new
        shares = torch.stack([fault, unexplained, size * found.is_sparse.any(1), harm * is_gross, aim], dim=1)
    levels = (state.concerns + incidents.increments(shares, 1.0)).clamp(0, incidents.opens_at)
    highest = levels.amax(1) / incidents.opens_at
    incident = (highest >= 1) | (was_open & (highest > incidents.closing_share))
    asked = alarm | incident | found.looks.is_new_scene.any(1)

    def named() -> tuple[Tensor, Tensor]:
        cause, camera = _cause(found, alarm[:, None], levels / incidents.opens_at)
        cause, size = cause * asked, _size(found, cause, camera, corrects) * asked[:, None]
        # An incident keeps its cause through steps that show none, or only a surprise.
        changes = ~(incident & was_open & _among(cause, None, "unfamiliar"))
        return per_env(changes, cause, state.cause), per_env(changes, size, state.size)

    cause, size = if_any(asked, named, (torch.zeros_like(state.cause), torch.zeros_like(state.size)))
    return state._replace(concerns=levels * ~(was_open & ~incident)[:, None], cause=cause, size=size), incident


def _among(cause: Tensor, *names: str | None) -> Tensor:
    return torch.stack([cause == CAUSES.index(name) for name in names]).any(0)


def _cause(found: Diagnosis, alarm: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
    """The first rule that holds for some camera gives the cause, and that camera."""
    level, looks = dict(zip(CONCERNS, levels[:, :, None].unbind(1), strict=True)), found.looks
    scores, offsets = found.shares[:, :MISSED_MOTION].amax(1), found.context.taken_out[1].abs()
    excess = offsets - HARMLESS_OFFSET  # the part of an offset that is still in `added_noise`
    is_worst = scores >= scores.amax(1, keepdim=True)
    was_restored = alarm & (found.shares[:, :UNEXPLAINED].amax(1) > 1)
    lasts = is_worst & (level["unexplained"] > NOTICED) & (found.state.suspect[:, None] == 0)
    # What was rejected is not left over to count as unexplained, so it lasts by the harm that it would have done.
    is_kept_out = was_restored & found.is_rejected & (level["aim"] + level["harm"] + level["size"] > NOTICED)
    is_sparse = found.is_sparse & (level["size"] > NOTICED)
    rules = [
        *zip(("lighting" if each == "blank" else each for each in FAULTS), found.faults.unbind(1), strict=True),
        ("frozen", alarm & (found.shares[:, MISSED_MOTION] > 1)),
        ("unfamiliar", looks.is_new_scene),
        (
            "lighting",
            was_restored & (excess > 0.5) & (found.added_noise.square() - excess.square() < (0.4 * offsets).square()),
        ),
        ("patch", (lasts | is_kept_out) & looks.is_local & (found.shares[:, DENSE] <= 2)),
        ("patch", is_sparse & found.is_one_spot),
        ("perturbation", (is_worst & (level["aim"] > AIMED)) | is_sparse),
        ("lighting", was_restored & (offsets > 0.5) & (offsets > found.added_noise / 2)),
        ("noise", was_restored & (level["unexplained"] <= level["size"] + level["harm"] + NOTICED)),
        ("perturbation", lasts),
        ("unfamiliar", is_worst),
    ]
    cameras = len(found.check.aligned)
    ranks = torch.arange(len(rules) * cameras, 0, -1, device=alarm.device)
    place = (torch.cat([flags for _, flags in rules], dim=1) * ranks).argmax(1)
    codes = torch.tensor([CAUSES.index(name) for name, _ in rules for _ in range(cameras)], device=alarm.device)
    return codes[place], place % cameras


def _size(found: Diagnosis, cause: Tensor, camera: Tensor, corrects: bool) -> Tensor:
    """A column for each of `MEASURES`."""
    check, state, (rest, offsets) = found.check, found.state, found.context.taken_out

    def its(columns: Tensor) -> Tensor:
        return columns.float().gather(1, camera[:, None])[:, 0]

    run, distance = state.replays.runs.max(1)
    stalled = torch.maximum(its(check.stalled), check.caught_up * its(check.before.stalled))
    is_late, is_stall = _among(cause, "delay"), _among(cause, "lost", "frozen")
    steps = (
        is_late * state.delay
        + is_stall * stalled
        + _among(cause, "replay") * (distance + 1) * (run > check.norms.replay)
    )

    masks = [(each.abs().amax(1) > 0.5 / 255).float() for each in by_camera(check.spec, rest)]
    count, share = (
        its(torch.stack([total(each, (1, 2)) for each in masks], dim=1)) for total in (torch.sum, torch.mean)
    )
    undone = _among(cause, "perturbation") & (its(found.shares[:, UNEXPLAINED]) <= 1)  # else it was too large for that
    pixels = torch.where(undone, count, its(found.looks.pixels))
    levels = its(found.added_noise) / torch.where(undone, share.clamp_min(1e-6), 1).sqrt()
    levels = levels * (undone | _among(cause, "noise"))

    at, is_blank = optics.Pose(*map(its, check.pose.unbind(2))), its(found.looks.is_blank) > 0
    variance = at.near_blur * (optics.NEAR**2 - 1) + at.far_blur * (optics.FAR**2 - 1)
    geometry = at.down, at.right, at.turn * (180 / math.pi), 1 + at.zoom, (1 + variance * check.factor**2).relu().sqrt()
    slight = its(offsets) * (_among(cause, "lighting") & (at.gain.abs() + at.offset.abs() + at.gamma.abs() == 0))
    exposure = (1 + at.gain) * ~is_blank, (at.offset * 255 + slight) * ~is_blank, 1 + at.gamma

    is_mended = undone | (_among(cause, "patch") & (its(found.is_rejected) > 0))
    failed = (_among(cause, "perturbation", "patch", "replay", "unfamiliar") & ~is_mended) | is_blank
    failed = (
        failed
        | (is_stall & (steps > check.norms.horizon))
        | (is_late & (steps > check.norms.horizon * check.norms.looks_ahead))
    )
    whose = camera - (camera + 1) * _among(cause, "delay", "replay")
    columns = whose, (~failed).float() * float(corrects), steps, pixels, levels, *geometry, *exposure
    return torch.stack([each.float() for each in columns], dim=1)
