"""A guard and its policy as one ONNX file."""

import json
from dataclasses import asdict

import torch

from visual_foresight.core.cameras import by_camera, from_cameras
from visual_foresight.core.causes import CAUSES, MEASURES
from visual_foresight.core.errors import SettingError, require_positive
from visual_foresight.core.files import HEADER_KEY, Header, StrPath, stamped, write_atomically
from visual_foresight.core.spec import Entry
from visual_foresight.defences.foresight.graph import CoreStep, Named, named_state, require_close, state_from, trace
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.policies.absent import is_absent
from visual_foresight.policies.onnx_policy import open_session


class WholeStep(CoreStep):
    """The core's step and what `Guard.step` adds: the env's layout, restarts, and the action really taken."""

    def example(self) -> Named:
        inner = super().example()
        cameras = {
            _of("observation", each): inner["observation"].new_full((self.envs, *each.shape), 0.5)
            for each in self.core.spec.cameras
        }
        del inner["observation"]
        return cameras | {"first": self.start.age == 0, "executed": self.start.actions[:, -1]} | inner

    def step(self, given: Named) -> Named:
        spec, stacks = self.core.spec, []
        for entry in spec.cameras:
            image, axes = given[_of("observation", entry)], len(entry.shape)
            image = image.movedim(axes, axes - 2) if entry.camera.channels_last else image
            stacks.append(image.reshape(-1, *entry.camera.stack_shape))
        state = self.core.restart(state_from("state", given, self.start).after(given["executed"]), given["first"])
        outputs: Named = {}
        for name, value in (
            super().step(given | named_state("state", state) | {"observation": from_cameras(spec, stacks)}).items()
        ):
            if name in ("acted_on", "prediction", "misfit"):
                outputs |= {
                    _of(name, each): part for each, part in zip(spec.cameras, by_camera(spec, value), strict=True)
                }
            elif name not in ("action", "outputs") or not is_absent(self.core.policy):
                outputs[name] = value
        return outputs


def _of(name: str, camera: Entry) -> str:
    return f"{name}.{camera.name}" if camera.path else name


def export(guard: Guard, path: StrPath, envs: int = 1) -> Header:
    import onnx

    require_positive("envs", envs)
    if guard.policy.sample and not is_absent(guard.policy):
        raise SettingError(
            "This guard samples its actions, and the graph's `action` is the greedy one. Export it with --greedy, "
            "draw each action from `outputs`, and pass it back as `executed`."
        )
    step = WholeStep(guard.core, envs)
    model = onnx.load_from_string(trace(step))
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
            "causes": CAUSES,
            "measures": MEASURES,
        },
    )
    onnx.helper.set_model_props(model, {HEADER_KEY: json.dumps(header)})
    data = model.SerializeToString()
    _require_same_outputs(guard, step, data)
    write_atomically(path, data)
    return header | {"file": str(path), "bytes": len(data)}


@torch.no_grad()
def _require_same_outputs(guard: Guard, step: WholeStep, model: bytes) -> None:
    """A trace keeps only the path that one input took through the policy, so an episode of other inputs is tried."""
    if is_absent(guard.policy):
        return
    session, spec, given = open_session(model, threads=1), guard.file.spec, step.example()
    probes = guard.file.probes.stacks
    for number in range(len(probes) + guard.policy.chunk(spec)):
        stacks = probes[[number % len(probes)] * step.envs] / 255
        for entry, part in zip(spec.cameras, by_camera(spec, stacks), strict=True):
            given[_of("observation", entry)] = torch.tensor(
                entry.camera.from_planes(part.numpy()), device=guard.policy.device
            )
        (outputs,) = session.run(
            ["outputs"], {each.name: given[each.name].cpu().numpy() for each in session.get_inputs()}
        )
        wanted = step.step(given)
        require_close(torch.from_numpy(outputs), wanted["outputs"].cpu(), guard.policy)
        # Only the policy's state goes on: the guard's frames may differ between runtimes by a rounded pixel.
        later = step.start._replace(policy=state_from("next", wanted, step.start).policy)
        given |= named_state("state", later) | {"first": torch.zeros_like(given["first"])}
