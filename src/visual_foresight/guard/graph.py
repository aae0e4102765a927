"""The guard's core as one ONNX graph, and that graph in the core's place."""

import io
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from visual_foresight.errors import MismatchError
from visual_foresight.extras import needs_extra
from visual_foresight.guard.core import Core, State, Verdict
from visual_foresight.policies.onnx_policy import open_session

OPSET = 18
INPUTS = ("observation", "first", "executed", *(f"state.{name}" for name in State._fields))
OUTPUTS = (
    *("acted_on" if name == "observation" else name for name in Verdict._fields),
    *(f"next.{name}" for name in State._fields),
)


class WholeStep(nn.Module):
    def __init__(self, core: Core, users_layout: bool) -> None:
        super().__init__()
        self._core, self._users_layout = core, users_layout
        self.networks = nn.ModuleList(
            each for each in (core.predictor, core.policy.network) if isinstance(each, nn.Module)
        )

    def forward(self, observation: Tensor, first: Tensor, executed: Tensor, *fields: Tensor) -> tuple[Tensor, ...]:
        core, spec = self._core, self._core.spec
        if self._users_layout:
            observation = (
                observation.movedim(len(spec.shape), len(spec.shape) - 2) if spec.channels_last else observation
            ).reshape(-1, *spec.stack_shape)
        state, verdict = core.step(core.restart(State(*fields).after(executed), first), observation)
        return *verdict, *state


def trace(core: Core, envs: int, users_layout: bool) -> bytes:
    """The graph of one step, for a fixed number of envs."""
    with needs_extra("onnx"):
        import onnx  # noqa: F401

    if not core.policy.gives_gradients(core.spec):  # a trace would keep its answer to one observation as a constant
        raise MismatchError(f"{core.policy.source} does not run in torch, so it cannot become part of an ONNX graph.")
    state, spec, device = core.initial_state(envs), core.spec, core.policy.device
    observation = torch.full((envs, *(spec.shape if users_layout else spec.stack_shape)), 0.5, device=device)
    # Tensors that are one object would be traced as one input.
    example = (observation, state.age == 0, state.actions[:, -1].clone(), *(field.clone() for field in state))
    buffer: Any = io.BytesIO()
    try:
        # The newer exporter takes many times longer, which `runtime="onnx"` would pay at every start.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                WholeStep(core, users_layout).eval(),
                example,
                buffer,
                input_names=INPUTS,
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
        self._session = open_session(trace(core, envs, users_layout=False), torch.get_num_threads())
        self._used = {each.name for each in self._session.get_inputs()}
        self._no_restart, self._device = torch.zeros(envs, dtype=torch.bool), core.policy.device

    def step(self, state: State, stacks: Tensor) -> tuple[State, Verdict]:
        given = zip(INPUTS, (stacks, self._no_restart, state.actions[:, -1], *state), strict=True)
        arrays = self._session.run(None, {name: each.cpu().numpy() for name, each in given if name in self._used})
        tensors = [torch.from_numpy(array).to(self._device) for array in arrays]
        return State(*tensors[len(Verdict._fields) :]), Verdict(*tensors[: len(Verdict._fields)])
