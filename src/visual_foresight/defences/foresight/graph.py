"""The guard's core as an ONNX graph."""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from visual_foresight.core.branching import with_branches
from visual_foresight.core.errors import MismatchError
from visual_foresight.core.observations import Others, placeholders
from visual_foresight.core.protocols import leaves, map_rows
from visual_foresight.defences.foresight.core import Core, Foresight
from visual_foresight.defences.foresight.step import State
from visual_foresight.policies.absent import is_absent
from visual_foresight.policies.policy import Policy

OPSET = 18
TRACER_WARNING = torch.jit.TracerWarning  # type: ignore[attr-defined]
TOLERANCE = 1e-3  # of the largest output

Named = dict[str, Tensor]


def named_state(prefix: str, state: State) -> Named:
    """The tensors of the policy and of the camera's check are numbered, since their states are trees."""
    own = {
        f"{prefix}.{name}": field
        for name, field in state._asdict().items()
        if isinstance(field, Tensor) and name != "policy"
    }
    trees = {"policy": state.policy, "camera": state.camera}
    return own | {
        f"{prefix}.{name}.{place}": each for name, tree in trees.items() for place, each in enumerate(leaves(tree))
    }


def state_from(prefix: str, tensors: Mapping[str, Tensor], like: State) -> State:
    fields = (tensors[name] for name in named_state(prefix, like))
    state: State = map_rows(lambda _: next(fields), like)
    return state


class CoreStep(nn.Module):
    """`Core.advance` as a module, from and to named tensors."""

    def __init__(self, core: Core, envs: int) -> None:
        super().__init__()
        self.core, self.envs, self.start = core, envs, core.initial_state(envs)
        self.networks = nn.ModuleList(
            each for each in (core.predictor, core.policy.network) if isinstance(each, nn.Module)
        )

    def example(self) -> Named:
        spec, device = self.core.spec, self.core.policy.device
        stacks = torch.full((self.envs, *spec.stack_shape), 0.5, device=device)
        return self.named(self.start, stacks, placeholders(spec, self.envs, device))

    def named(self, state: State, stacks: Tensor, others: Others) -> Named:
        entries = {f"observation.{each.name}": rows for each, rows in zip(self.core.spec.others, others, strict=True)}
        return {"observation": stacks, **entries, **named_state("state", state)}

    def others(self, given: Named) -> Others:
        return tuple(given[f"observation.{each.name}"] for each in self.core.spec.others)

    def foresight(self, state: State, given: Named) -> Foresight:
        return self.core.foresee(state)

    def step(self, given: Named) -> Named:
        state = state_from("state", given, self.start)
        state, output = self.core.advance(state, self.foresight(state, given), given["observation"], self.others(given))
        outputs = {"acted_on" if name == "observation" else name: each for name, each in output._asdict().items()}
        return outputs | named_state("next", state)

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.step(dict(zip(self.example(), given, strict=True))).values())


@torch.no_grad()
def trace(step: CoreStep, strict: bool = False) -> bytes:
    """The graph of one step, for a fixed number of envs. If `strict`, the policy may not read a tensor's values."""
    policy, spec = step.core.policy, step.core.spec
    # A trace would keep an answer from outside torch, or a text, as a constant.
    if not is_absent(policy) and not policy.runs_in_torch(spec):
        raise MismatchError(f"{policy.source} does not run in torch, so it cannot become part of an ONNX graph.")
    if policy.layout and (texts := [each.name for each in spec.others if each.kind == "text"]):
        raise MismatchError(f"The policy is given the text {texts[0]}, which an ONNX graph cannot take.")
    buffer: Any = io.BytesIO()
    example = step.example()
    try:
        # This is torch's deprecated exporter. With `dynamo=True` (torch 2.13, onnxscript 0.7.2), Pong's guard takes
        # four times as long to load, and its step is 5% slower (3.7 ms against 3.5, on one thread). That is with
        # `optimize=False`: onnxruntime refuses the optimised graph as invalid.
        with warnings.catch_warnings(record=True, action="ignore") as doubts:
            warnings.filterwarnings("always", category=TRACER_WARNING, module=r"(?!(torch|visual_foresight)\.)")
            torch.onnx.export(
                step.eval(),
                tuple(each.clone() for each in example.values()),  # one object would be traced as one input
                buffer,
                input_names=list(example),
                output_names=list(step.step(example)),
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:  # tracing runs the policy's own code
        raise MismatchError(f"The guard of {policy.source} cannot be exported: {str(error)[:200]}") from error
    if strict and doubts:
        raise MismatchError(f"A trace of {policy.source} may be wrong: {doubts[0].message}")
    return with_branches(buffer.getvalue())


def require_close(traced: Tensor, wanted: Tensor, policy: Policy) -> None:
    if not (traced - wanted).abs().max() <= TOLERANCE * wanted.abs().max():
        raise MismatchError(f"Exported, {policy.source} gives other outputs. Does it branch on its input?")
