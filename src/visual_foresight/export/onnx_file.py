"""A guard and its policy as one ONNX file."""

import json
from dataclasses import asdict

import numpy as np
from torch import Tensor

from visual_foresight.core.errors import MismatchError, needs_extra, require_positive
from visual_foresight.core.files import HEADER_KEY, Header, StrPath, stamped, write_atomically
from visual_foresight.defences.foresight.core import State
from visual_foresight.defences.foresight.graph import STATE, CoreStep, trace
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.policies.onnx_policy import open_session

TOLERANCE = 1e-3  # of the largest output
NUMPY_TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": np.bool_}


class WholeStep(CoreStep):
    """The core's step and what `Guard.step` adds: the env's layout, restarts, and the action really taken."""

    inputs = ("observation", "first", "executed", *STATE)

    def example(self, envs: int) -> tuple[Tensor, ...]:
        stacks, *fields = super().example(envs)
        state = State(*fields)
        return stacks.view(envs, *self.core.spec.shape), state.age == 0, state.actions[:, -1].clone(), *state

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        (observation, first, executed, *fields), spec = given, self.core.spec
        if spec.channels_last:
            observation = observation.movedim(len(spec.shape), len(spec.shape) - 2)
        state = self.core.restart(State(*fields).after(executed), first)
        return super().forward(observation.reshape(-1, *spec.stack_shape), *state)


def export(guard: Guard, path: StrPath, envs: int = 1) -> Header:
    require_positive("envs", envs)
    with needs_extra("onnx"):
        import onnx

    model = onnx.load_from_string(trace(WholeStep(guard.core), envs))
    header = stamped(
        "export",
        {
            "spec": asdict(guard.file.spec),
            "envs": envs,
            "policy": guard.policy.source,
            "env": guard.file.env,
            "preset": guard.preset,
            "monitor": guard.core.monitor,
            "threshold": guard.threshold,
        },
    )
    onnx.helper.set_model_props(model, {HEADER_KEY: json.dumps(header)})
    data = model.SerializeToString()
    _require_same_outputs(guard, data, envs)
    write_atomically(path, data)
    return header | {"file": str(path), "bytes": len(data)}


def _require_same_outputs(guard: Guard, model: bytes, envs: int) -> None:
    """A trace keeps only the path that one input took through the policy, so other inputs are tried."""
    session, torch_guard = open_session(model, threads=1), guard.batched(envs)
    inputs = {each.name: np.zeros(each.shape, NUMPY_TYPES[each.type]) for each in session.get_inputs()}
    for stack in guard.file.spec.from_planes(guard.file.probes.stacks.numpy()):
        observations, first = np.stack([stack] * envs), np.ones(envs, bool)
        (outputs,) = session.run(["outputs"], inputs | {"observation": observations / np.float32(255), "first": first})
        wanted = torch_guard.step(observations, first=first).outputs
        if not np.abs(outputs - wanted).max() <= TOLERANCE * np.abs(wanted).max():
            raise MismatchError(f"Exported, {guard.policy.source} gives other outputs. Does it branch on its input?")
