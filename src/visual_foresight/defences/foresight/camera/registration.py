"""The pose that best explains a frame as a picture of a reference. Both are at the reduced size."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from visual_foresight.core.scaling import shrunk
from visual_foresight.defences.foresight.camera import optics
from visual_foresight.defences.foresight.camera.optics import GEOMETRY, Pose

REACH = 8  # pixels, of the search for a shift
# For each part of a pose: a likely size, the largest that is believed, and the smallest that is worth reporting.
LIKELY = (10.0, 10.0, 0.05, 0.05, 0.5, 0.5, 0.5, 0.1, 0.2)
LARGEST = (math.inf, math.inf, 0.2, 0.2, 1.5, 1.5, 0.85, 0.5, 0.7)
SMALLEST = (0.1, 0.1, 0.003, 0.005, 0.15, 0.15, 0.03, 3 / 255, 0.05)
UNBLURRED = ((1, 1, 1, 1, 0, 0, 1, 1, 0),)  # the parts that the coarse steps may change
SUBSETS, SAME_PICTURE = ((0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1)), 1.5 / 255
DOUBLINGS = 18
WHOLE = 0.07  # a shift this near to whole pixels is whole
ERROR = 10 / 255  # of a pixel, against which the likely sizes are weighed
# The misfit at which a pixel counts half, in each Gauss-Newton step. It falls, so that moving things drop out.
COARSE, FINE, FINAL = (80, 40, 30), (25, 12, 8), (6, 6)


def registered(frame: Tensor, reference: Tensor, weights: Tensor, factor: int, slight: Tensor) -> Tensor:
    """Each part that is smaller than `slight` is zero, so that a sound camera is not touched."""
    pose = functional.pad(_best_shift(frame, reference, weights) * factor, (0, len(Pose._fields) - 2))
    scale = pose.new_tensor([factor, factor, *[1] * (len(Pose._fields) - 2)])
    likely, images = pose.new_tensor(LIKELY) * scale, (frame, reference, weights)
    halves = shrunk(frame, 2), shrunk(reference, 2), shrunk(weights, 2)
    for levels in COARSE:
        pose = _improved(pose, _equations(pose, *halves, 2 * factor, levels), likely * likely.new_tensor(UNBLURRED))
    for levels in FINE:
        pose = _improved(pose, equations := _equations(pose, *images, factor, levels), likely[None])
    pose = torch.cat([pose[:, :GEOMETRY], _simplest(pose[:, GEOMETRY:], equations[0][:, GEOMETRY:, GEOMETRY:])], dim=1)
    least = torch.maximum(slight, pose.new_tensor(SMALLEST) * scale)
    for levels in FINAL:
        free = pose.abs() > least
        pose = _improved(pose * free, _equations(pose * free, *images, factor, levels), likely * free)
    shift, whole = pose[:, :2], pose[:, :2].round()
    pose = torch.cat([torch.where((shift - whole).abs() < WHOLE * factor, whole, shift), pose[:, 2:]], dim=1)
    return pose * (pose.abs() > least)


def _simplest(exposure: Tensor, matrix: Tensor) -> Tensor:
    """Gain, offset and gamma look much alike, so the fewest that give nearly the same picture are kept.

    With all three, any new palette of a few colours would pass as an exposure.
    """
    subsets = exposure.new_tensor(SUBSETS)[:, :, None]
    matrix = (matrix / matrix[:, 1:2, 1:2].clamp_min(1e-6))[:, None]  # a change now costs its mean square on the pixels
    whole = exposure[:, None, :, None]
    parts = _solved(matrix * subsets * subsets.transpose(1, 2), matrix @ whole * subsets)
    costs = ((parts - whole) * (matrix @ (parts - whole))).sum((2, 3)) + SAME_PICTURE**2 * subsets.sum((1, 2))
    return parts[..., 0].gather(1, costs.argmin(1)[:, None, None].expand(-1, 1, 3))[:, 0]


def _best_shift(frame: Tensor, reference: Tensor, weights: Tensor) -> Tensor:
    """The whole shift with the highest weighted correlation, which no change of exposure affects."""
    envs, side = int(frame.shape[0]), 2 * REACH + 1
    frame, reference, weights = (each.mean(1, keepdim=True) for each in (frame, reference, weights))
    weights = weights / weights.sum((2, 3), keepdim=True)
    frame, reference = (each - (weights * each).sum((2, 3), keepdim=True) for each in (frame, reference))
    padded = functional.pad(frame, (REACH,) * 4, "replicate").transpose(0, 1)

    def sums(image: Tensor, kernel: Tensor) -> Tensor:
        kernel = kernel.reshape(*map(int, kernel.shape))  # the ONNX exporter must know its shape
        return functional.conv2d(image, kernel, groups=envs)[0].flatten(1)

    spread = (sums(padded.square(), weights) - sums(padded, weights).square()).clamp_min(1e-8).sqrt()
    fits = sums(padded, weights * reference) / spread
    steps = torch.arange(side, device=frame.device) - REACH
    shifts = torch.stack([steps[:, None].expand(side, side), steps.expand(side, side)], dim=2).flatten(0, 1).float()
    return shifts[(fits - 1e-6 * shifts.abs().sum(1)).argmax(1)]  # along a straight edge, the nearest one


def _equations(
    pose: Tensor, frame: Tensor, reference: Tensor, weights: Tensor, factor: int, levels: float
) -> tuple[Tensor, Tensor]:
    """The normal equations of weighted least squares, for a change of the pose."""
    at, (rows, columns) = Pose.of(pose), optics.coordinates(frame)
    both, inside = optics.moved(pose, torch.cat([reference, weights], dim=1), factor)
    image, weights = both.chunk(2, dim=1)
    near, far = optics.box(image, optics.NEAR) - image, optics.box(image, optics.FAR) - image
    image = (image + at.near_blur * near + at.far_blur * far).clamp_min(optics.DARKEST)
    model = optics.exposed(pose, image)
    misfit, lit = frame - model.clamp(0, 1), model - at.offset
    padded = functional.pad(model, (1, 1, 1, 1), "replicate")
    up = (padded[:, :, :-2, 1:-1] - padded[:, :, 2:, 1:-1]) / 2
    left = (padded[:, :, 1:-1, :-2] - padded[:, :, 1:-1, 2:]) / 2
    rows, columns = rows - at.down / factor, columns - at.right / factor
    geometry = up / factor, left / factor, up * columns - left * rows, up * rows + left * columns
    exposure = lit / (1 + at.gain), torch.ones_like(lit), lit * image.log()
    slopes = torch.stack([*geometry, near * (1 + at.gain), far * (1 + at.gain), *exposure], dim=1).flatten(2)
    clipped = ((model <= 0) | (model >= 1)) & (misfit.abs() < ERROR)
    weights = weights * (inside & ~clipped) / (1 + (misfit * (255 / levels)).square())
    weighted = slopes * (weights.flatten(1)[:, None] / ERROR**2)
    return weighted @ slopes.transpose(1, 2), weighted @ misfit.flatten(1)[:, :, None]


def _improved(pose: Tensor, equations: tuple[Tensor, Tensor], likely: Tensor) -> Tensor:
    """One step. A part whose likely size is 0 stays as it is."""
    (matrix, wanted), unit = equations, likely[:, :, None]
    matrix = matrix * unit * likely[:, None] + torch.eye(len(LIKELY), device=pose.device)
    step = _solved(matrix, wanted * unit - pose[:, :, None] * unit / unit.square().clamp_min(1e-12)) * unit
    largest = pose.new_tensor(LARGEST)
    return (pose + step[:, :, 0]).clamp(-largest, largest)


def _solved(matrix: Tensor, wanted: Tensor) -> Tensor:
    """ONNX has no solver, so the inverse of the positive matrix is summed as a geometric series, by squaring."""
    size = int(matrix.shape[-1])
    identity = torch.eye(size, device=matrix.device).double()
    scale = (size * (matrix.double() * identity).sum(-1, keepdim=True)).clamp_min(1e-12).rsqrt()
    ratio, total = identity - matrix.double() * scale * scale.transpose(-1, -2), wanted.double() * scale
    for _ in range(DOUBLINGS):
        total, ratio = total + ratio @ total, ratio @ ratio
    return (total * scale).float()
