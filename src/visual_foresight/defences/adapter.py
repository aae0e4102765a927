"""Checks a user's function, module or `Defence`, and adapts it to a `StagedDefence`."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from visual_foresight.core.cameras import by_camera, from_cameras
from visual_foresight.core.causes import CAUSES
from visual_foresight.core.devices import seeded
from visual_foresight.core.errors import ForesightWarning, SettingError
from visual_foresight.core.frames import straight_through
from visual_foresight.core.gradients import gradients_of, probe_images
from visual_foresight.core.observations import Others, images_of, network_input
from visual_foresight.core.protocols import Defence, Defended, Response, StagedDefence, State, leaves, map_rows
from visual_foresight.core.spec import Spec
from visual_foresight.policies.copying import copied, frozen

LARGEST_PIXEL = 8.0  # a network may overshoot 1, but not by this much


class Adapted(StagedDefence):
    """A user's defence. If it gives no usable gradient, the identity stands in on the backward pass.

    A Dict observation comes to it as a dict. A function or module that takes only images is applied to each camera.
    """

    def __init__(self, defence: Any, name: str, spec: Spec, device: torch.device) -> None:
        self._spec, self._by_camera = spec, False
        self.name, self._device, self._has_state = name, device, isinstance(defence, Defence)
        if isinstance(defence, type) or not (self._has_state or callable(defence)):
            raise self._fault("must be a function, a module, or an object with `initial_state` and `step`")
        self._defence: Any = frozen(copied(defence), device) if isinstance(defence, nn.Module) else defence
        self.threshold = float(getattr(defence, "threshold", self.threshold))
        images, self._hides_gradients = probe_images(spec, device), False
        prepared = self.initial_state(len(images)), spec.no_actions(len(images), device)
        with torch.no_grad():
            try:
                response = self._checked(prepared, images)
            except SettingError as as_dict:
                if self._has_state or not spec.entries:
                    raise
                self._by_camera = True
                try:
                    response = self._checked(prepared, images)
                except SettingError as as_images:
                    raise SettingError(f"Given a dict: {as_dict} Given each camera alone: {as_images}") from as_dict
        with torch.no_grad():
            self.is_random = not torch.equal(response.observation, self._tried(prepared, images, seed=1).observation)
        self.offers = ("memory",) * bool(leaves(response.state)) + ("score",) * (response.alarm is not None)
        try:
            with seeded(0, device):
                found = gradients_of(lambda obs: self.respond(prepared, obs).observation, images)
        except RuntimeError:  # it leaves torch
            found = "none"
        self._hides_gradients = found != "usable"

    def initial_state(self, envs: int) -> State:
        state = self._defence.initial_state(envs) if self._has_state else ()
        return map_rows(lambda rows: rows.to(self._device), state)

    def respond(self, prepared: State, obs: Tensor, others: Others = ()) -> Response:
        (state, last_action), response = prepared, Response()
        given = (obs.detach() if self._hides_gradients else obs).clone()  # the defence may work in place
        if self._has_state:
            returned = self._defence.step(state, network_input(self._spec, given, others), last_action)
        elif self._by_camera:
            returned = (
                state,
                from_cameras(
                    self._spec, [torch.as_tensor(self._defence(each)) for each in by_camera(self._spec, given)]
                ),
            )
        else:
            returned = state, self._defence(network_input(self._spec, given, others))
        if not isinstance(returned, tuple) or isinstance(returned, Defended) or len(returned) != 2:
            raise self._fault("must return the pair (state, Defended(observation)) from `step`")
        response.state, result = returned
        seen, response.score, response.alarm, response.incident, response.cause = (
            result if isinstance(result, Defended) else Defended(result)
        )
        seen = (seen if self._by_camera else images_of(self._spec, seen)).to(obs)
        response.observation = straight_through(seen, obs) if self._hides_gradients else seen
        return response

    def describe(self) -> dict[str, Any]:
        setting = {"setting": self._defence.setting} if hasattr(self._defence, "SETTINGS") else {}
        return {"name": self.name, "backward_pass": "identity" if self._hides_gradients else "own", **setting}

    def _checked(self, prepared: State, images: Tensor) -> Response:
        before = map_rows(torch.clone, prepared)
        response = self._tried(prepared, images)
        seen, envs = response.observation, len(images)
        if seen.shape != images.shape:
            raise self._fault(f"returns the shape {tuple(seen.shape)} for a batch of {tuple(images.shape)}")
        if not seen.abs().max() <= LARGEST_PIXEL:
            raise self._fault(f"returns pixels that reach {seen.abs().max():g}, and they should lie in [0, 1]")
        for name in ("score", "alarm", "incident"):
            if (given := getattr(response, name)) is not None and not (
                isinstance(given, Tensor)
                and given.shape == (envs,)
                and (given.dtype == torch.bool) != (name == "score")
            ):
                raise self._fault(
                    f"must give its {name} as a tensor of one {'number' if name == 'score' else 'bool'} for each env"
                )
        if (cause := response.cause) is not None and not (
            isinstance(cause, Tensor) and cause.shape == (envs,) and set(cause.tolist()) <= set(range(len(CAUSES)))
        ):
            raise self._fault("must give its cause as a tensor with a place in vf.CAUSES for each env")
        first, later = leaves(before[0]), leaves(response.state)
        if len(first) != len(later) or not all(
            isinstance(each, Tensor) and each.shape[:1] == (envs,) for each in first + later
        ):
            raise self._fault("needs a state of the same tensors at every step, each with one row for each env")
        if not all(map(torch.equal, leaves(before), leaves(prepared))):
            raise self._fault("changes its state in place. Return a new one, since an attacker tries many frames on it")
        mixed = torch.cat([images[:1], 1 - images[1:]])
        others, again = (self._tried(prepared, each).observation for each in (mixed, images))
        if not torch.allclose(again, seen, atol=1e-4):
            message = "does not repeat itself for one seed. If it keeps a memory, give it `initial_state` and `step`."
            warnings.warn(f"The defence {self.name} {message}", ForesightWarning, stacklevel=1)
        elif not torch.allclose(others[0], seen[0], atol=1e-4):
            raise self._fault("mixes the rows of its batch, which belong to different episodes")
        return response

    def _tried(self, prepared: State, images: Tensor, seed: int = 0) -> Response:
        try:
            with seeded(seed, self._device):
                return self.respond(prepared, images)
        except SettingError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            given = "the env's entries" if self._spec.entries else f"a float batch of shape {tuple(images.shape)}"
            raise self._fault(f"fails on {given} with {cause}") from error

    def _fault(self, words: str) -> SettingError:
        return SettingError(f"The defence {self.name} {words}.")
