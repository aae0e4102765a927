"""A copy of a user's module, so that the original keeps its mode, gradients and device."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from visual_foresight.core.errors import SettingError


class _WithoutGraphs(TorchFunctionMode):
    """A module that has run may hold tensors that are part of a graph, and torch refuses to copy those."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def copied(module: nn.Module, leaving_out: Iterable[object] = ()) -> nn.Module:
    try:
        with _WithoutGraphs():
            return copy.deepcopy(module, {id(each): None for each in leaving_out})
    except (RuntimeError, TypeError) as error:
        name = type(module).__name__
        raise SettingError(f"{name} cannot be copied ({str(error)[:100]}). Pass `lambda x: module(x)`.") from error


def frozen(module: nn.Module, device: torch.device) -> nn.Module:
    for parameter in module.to(device, torch.float32).eval().parameters():
        parameter.requires_grad_(False)
    return module
