"""What runs a guard's steps: torch, or onnxruntime where that is faster and gives the same decisions."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from visual_foresight.core.errors import MismatchError, SettingError
from visual_foresight.core.gradients import probe_images
from visual_foresight.core.observations import Others
from visual_foresight.core.protocols import map_rows
from visual_foresight.defences.foresight.core import Core, Foresight
from visual_foresight.defences.foresight.graph import CoreStep, Named, named_state, require_close, state_from, trace
from visual_foresight.defences.foresight.step import State, StepOutput
from visual_foresight.policies.absent import is_absent
from visual_foresight.policies.onnx_policy import open_session
from visual_foresight.predictors.stored import pack_predictor

RUNTIMES = ("auto", "torch", "onnx")
MOST_ENVS = 4  # a graph takes a costly branch for all envs if one needs it, so torch is faster for more


class Runtime:
    """Runs a core for a fixed number of envs. With "auto", the choice is made when it is first needed."""

    def __init__(self, core: Core, envs: int, asked: str) -> None:
        self.core, self.envs, self._asked = core, envs, asked
        if asked == "onnx":
            self.in_use()

    def in_use(self) -> "Core | GraphCore":
        return self._graph or self.core

    @cached_property
    def _graph(self) -> "GraphCore | None":
        if self._asked == "onnx":
            return GraphCore(self.core, self.envs)
        if self._asked == "auto" and self.envs <= MOST_ENVS and _suits_a_graph(self.core):
            with suppress(MismatchError):
                trace(_Acting(self.core, self.envs), strict=True)
                return GraphCore(self.core, self.envs)
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_graph"}  # a session cannot be copied


def _suits_a_graph(core: Core) -> bool:
    """A graph is a snapshot. It would miss what a function, or a part that the user wrote, does outside torch."""
    try:
        core.preset.to_header()
        pack_predictor(core.predictor, core.spec)
    except SettingError:
        return False
    policy = core.policy
    return policy.device.type == "cpu" and (is_absent(policy) or isinstance(policy.network, nn.Module))


class GraphCore:
    """A core in onnxruntime. The prediction is a graph of its own, so that it can be made before the frame arrives."""

    def __init__(self, core: Core, envs: int) -> None:
        _require_same_outputs(_Acting(core, envs))
        self._foreseeing, self._responding = _Session(_Foreseeing(core, envs)), _Session(_Responding(core, envs))

    def foresee(self, state: State) -> Foresight:
        frame, *doubt = self._foreseeing(named_state("state", state))
        return frame, *doubt

    def advance(self, state: State, foresight: Foresight, stacks: Tensor, others: Others) -> tuple[State, StepOutput]:
        tensors = iter(self._responding(self._responding.step.named(state, stacks, others) | _named(foresight)))
        output = StepOutput(*(next(tensors) for _ in StepOutput._fields))
        return map_rows(lambda _: next(tensors), state), output


class _Session:
    def __init__(self, step: CoreStep) -> None:
        self.step, graph = step, trace(step)
        try:
            self._session = open_session(graph, torch.get_num_threads())
        except Exception as error:  # onnxruntime's errors have no common base
            raise MismatchError(f"onnxruntime cannot run {step.core.policy.source}: {str(error)[-150:]}") from error
        self._used = [each.name for each in self._session.get_inputs()]

    def __call__(self, given: Named) -> list[Tensor]:
        arrays = self._session.run(None, {name: given[name].cpu().numpy() for name in self._used})
        return [torch.from_numpy(array).to(self.step.core.policy.device) for array in arrays]


@torch.no_grad()
def _require_same_outputs(acting: "_Acting") -> None:
    """A trace keeps only the path that one input took through the policy, so others are tried."""
    session, given, policy = _Session(acting), acting.example(), acting.core.policy
    for image in () if is_absent(policy) else probe_images(acting.core.spec, policy.device):
        given["observation"] = image.repeat(acting.envs, 1, 1, 1)
        require_close(session(given)[0], acting.step(given)["outputs"], policy)


def _named(foresight: Foresight) -> Named:
    return {f"foresight.{place}": each for place, each in enumerate(foresight)}


class _Foreseeing(CoreStep):
    def step(self, given: Named) -> Named:
        return _named(self.core.foresee(state_from("state", given, self.start)))


class _Responding(CoreStep):
    @cached_property
    def _like(self) -> Named:
        return _named(self.core.foresee(self.start))

    def example(self) -> Named:
        return super().example() | self._like

    def foresight(self, state: State, given: Named) -> Foresight:
        frame, *doubt = (given[name] for name in self._like)
        return frame, *doubt


class _Acting(CoreStep):
    """The policy alone, which is quick to trace."""

    def step(self, given: Named) -> Named:
        policy = self.core.policy.at(state_from("state", given, self.start).policy, self.others(given))
        return {"outputs": policy(given["observation"])}
