"""The guard's core as one ONNX graph, and that graph in the core's place."""

import io
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from visual_foresight.core.errors import MismatchError, needs_extra
from visual_foresight.defences.foresight.core import Core, State, StepOutput
from visual_foresight.policies.onnx_policy import open_session

OPSET = 18
STATE = tuple(f"state.{name}" for name in State._fields)
OUTPUTS = (
    *("acted_on" if name == "observation" else name for name in StepOutput._fields),
    *(f"next.{name}" for name in State._fields),
)


class CoreStep(nn.Module):
    """`Core.advance` as a module, from and to flat tuples."""

    inputs: tuple[str, ...] = ("observation", *STATE)

    def __init__(self, core: Core) -> None:
        super().__init__()
        self.core = core
        self.networks = nn.ModuleList(
            each for each in (core.predictor, core.policy.network) if isinstance(each, nn.Module)
        )

    def example(self, envs: int) -> tuple[Tensor, ...]:
        stacks = torch.full((envs, *self.core.spec.stack_shape), 0.5, device=self.core.policy.device)
        # Tensors that are one object would be traced as one input.
        return stacks, *(field.clone() for field in self.core.initial_state(envs))

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        state, output = self.core.advance(State(*given[1:]), given[0])
        return *output, *state


def trace(step: CoreStep, envs: int) -> bytes:
    """The graph of one step, for a fixed number of envs."""
    with needs_extra("onnx"):
        import onnx  # noqa: F401

    core = step.core
    if not core.policy.runs_in_torch(core.spec):  # a trace would keep its answer to one observation as a constant
        raise MismatchError(f"{core.policy.source} does not run in torch, so it cannot become part of an ONNX graph.")
    buffer: Any = io.BytesIO()
    try:
        # This is torch's deprecated exporter. With `dynamo=True` (torch 2.13, onnxscript 0.7.2), Pong's guard takes
        # 8 s to load instead of 2, and its step is 5% slower (3.7 ms against 3.5, on one thread). That is with
        # `optimize=False`: onnxruntime refuses the optimised graph as invalid.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                step.eval(),
                step.example(envs),
                buffer,
                input_names=step.inputs,
                output_names=OUTPUTS,
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        raise MismatchError(f"The guard of {core.policy.source} cannot be exported: {str(error)[:200]}") from error
    return bytes(buffer.getvalue())


class GraphCore:
    """Runs a core's graph in onnxruntime."""

    def __init__(self, core: Core, envs: int) -> None:
        self._session = open_session(trace(CoreStep(core), envs), torch.get_num_threads())
        self._used = {each.name for each in self._session.get_inputs()}
        self._device = core.policy.device

    def advance(self, state: State, stacks: Tensor) -> tuple[State, StepOutput]:
        given = zip(CoreStep.inputs, (stacks, *state), strict=True)
        arrays = self._session.run(None, {name: each.cpu().numpy() for name, each in given if name in self._used})
        tensors = [torch.from_numpy(array).to(self._device) for array in arrays]
        return State(*tensors[len(StepOutput._fields) :]), StepOutput(*tensors[: len(StepOutput._fields)])
