"""A faster gradient for the first layer of a network: a wide stride over a few planes of pixels.

On a CPU, torch takes four times as long for it as for the layer itself, and an attack needs it at every step.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

MOST_PLANES = 16  # with more, torch's own is as fast


class _Strided(torch.autograd.Function):
    """Seen as cells of stride x stride pixels, the input has many channels and the convolution has no stride."""

    @staticmethod
    def forward(ctx: Any, pixels: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.stride, ctx.size = stride, pixels.shape[2:]
        return functional.conv2d(pixels, weight, bias, stride)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (weight,), stride = ctx.saved_tensors, ctx.stride
        by_cell = weight.unflatten(3, (-1, stride)).unflatten(2, (-1, stride)).permute(0, 3, 5, 1, 2, 4).flatten(1, 3)
        cells = functional.conv_transpose2d(gradient.contiguous(memory_format=torch.channels_last), by_cell)
        envs, _, rows, columns = cells.shape
        pixels = cells.permute(0, 2, 3, 1).unflatten(3, (stride, -1)).transpose(2, 3)
        pixels = pixels.reshape(envs, rows * stride, columns * stride, -1).permute(0, 3, 1, 2)
        unreached = (0, ctx.size[1] - columns * stride, 0, ctx.size[0] - rows * stride)
        return functional.pad(pixels, unreached) if any(unreached) else pixels, None, None, None


def conv2d(pixels: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """`functional.conv2d`, with the faster gradient where it applies."""
    applies = (
        pixels.requires_grad
        and not (weight.requires_grad or (bias is not None and bias.requires_grad))
        and pixels.is_cpu
        and pixels.ndim == 4
        and pixels.shape[1] <= MOST_PLANES
        and stride > 1
        and not any(side % stride for side in weight.shape[2:])
    )
    result: Tensor = (_Strided.apply if applies else functional.conv2d)(pixels, weight, bias, stride)
    return result


class FastPixelGradients(TorchFunctionMode):
    """Within it, anyone's `nn.Conv2d` goes through `conv2d`."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and not kwargs:
            match args:
                case (pixels, weight, bias, (down, across), (0, 0), (1, 1), 1) if down == across:
                    return conv2d(pixels, weight, bias, down)
        return func(*args, **kwargs or {})
