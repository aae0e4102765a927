"""The predictor training loop, which resumes from its checkpoint after a kill."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from visual_foresight import zoo
from visual_foresight.core.devices import default_modes, pick_device
from visual_foresight.core.errors import FileError, choose, require_between
from visual_foresight.core.files import Header, StrPath, load_tensors, prefixed, reading, save_tensors, under
from visual_foresight.core.folders import locked_folder, require_empty, require_same_run
from visual_foresight.core.progress import Budget, progress
from visual_foresight.core.scaling import reduced, reduction_for
from visual_foresight.core.spec import Spec
from visual_foresight.evaluation.fingerprints import known_by, recording_digest, require_same_policy
from visual_foresight.fitting.adversarial import AdversarialTraining
from visual_foresight.fitting.held_out import held_out_errors, predictor_problems
from visual_foresight.fitting.optimisers import descend, optimiser_tensors, restore_optimiser, training_numerics
from visual_foresight.fitting.schedules import SCHEDULES, rate_share
from visual_foresight.logs.recording import Recording
from visual_foresight.logs.windows import split
from visual_foresight.policies.policy import Policy
from visual_foresight.predictors.compact import CompactPredictor
from visual_foresight.predictors.stored import (
    Network,
    build_predictor,
    load_predictor,
    pack_predictor,
    save_predictor,
    start_from,
)

DEFAULT_KIND = "flow"
PREDICTOR_FILE = "predictor.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
SNAPSHOT_SHARES = (1 / 16, 1 / 8, 3 / 16, 1 / 4, 1 / 2)  # of the budget; with its end, the paper's six
BACKGROUND_FRAMES, BACKGROUND_VALUES = 1000, 30_000_000
FEWEST_HELD_OUT, MOST_HELD_OUT = 64, 20_000


@dataclass
class Tally:
    """What a run has done so far."""

    updates: int = 0
    seconds: float = 0.0
    snapshots: list[dict[str, Any]] = field(default_factory=list)


@default_modes()
def train_predictor(
    recording: Recording,
    out: StrPath,
    budget: Budget,
    *,
    policy: Policy | None = None,
    kind: str | None = None,
    init: StrPath | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    checkpoint_seconds: float = 60.0,
) -> dict[str, Any]:
    """Train in the folder `out` until the budget, in updates or minutes, is used up. Earlier runs there count.

    With a `policy`, the guard's own attacker takes part, and errors count by what they do to the policy.
    Large frames are reduced, and the policy then takes no part, since it cannot act on those.
    The `kind` is that of the run in the folder, or else "flow". A new run starts from the weights of `init`.
    """
    require_between("seed", seed, 0, 2**31 - 1)
    choose("predictor", kind or DEFAULT_KIND, SCHEDULES)
    if policy:
        policy = policy.fitted_to(recording.spec, "recording")
    where = policy.device if policy else pick_device(device)
    with locked_folder(out) as folder, training_numerics(seed, where):
        kind = kind or _stored_kind(folder) or DEFAULT_KIND
        run = Run(recording, policy, folder, kind, seed, where, init)
        budget.start(run.tally.seconds)
        saved_at = budget.seconds
        with progress(f"Training the {kind} predictor") as report:
            while (used := budget.used(run.tally.updates)) < 1:
                if sum(used >= share for share in SNAPSHOT_SHARES) > len(run.tally.snapshots):
                    run.snapshot()
                error = run.update(used)
                run.tally.seconds = budget.seconds
                report(used, f"{run.tally.updates:,} updates, batch error {error:.1e}")
                if budget.seconds - saved_at >= checkpoint_seconds:
                    run.checkpoint()
                    saved_at = budget.seconds
        run.checkpoint()
        summary = run.save(PREDICTOR_FILE, windows=run.tally.updates)
        summary["problems"] = [] if kind == "autoencoder" else predictor_problems(summary["held_out"])
        return {"predictor": str(folder / PREDICTOR_FILE), **summary, "snapshots": run.tally.snapshots}


def _stored_kind(folder: Path) -> str | None:
    if not (checkpoint := folder / CHECKPOINT_FILE).exists():
        return None
    with reading(checkpoint):
        return str(load_tensors(checkpoint, "predictor checkpoint")[0]["settings"]["kind"])


class Run:
    """A network, its optimiser and its folder."""

    def __init__(
        self,
        recording: Recording,
        policy: Policy | None,
        folder: Path,
        kind: str,
        seed: int,
        device: torch.device,
        init: StrPath | None = None,
    ) -> None:
        self._recording, self._folder, self._seed, self._device = recording, folder, seed, device
        factor = reduction_for(recording.spec) if kind in ("flow", "compact") else 1
        if (checkpoint := folder / CHECKPOINT_FILE).exists():  # a run goes on at the size at which it began
            with reading(checkpoint):
                began = Spec(**load_tensors(checkpoint, "predictor checkpoint")[0]["spec"])
            factor = 1 if began.frame_shape == recording.spec.frame_shape else factor
        self._spec = spec = reduced(recording.spec, factor)
        self._training, self._held_out = split(recording, kind == "autoencoder", factor)
        self._policy, self._settings = policy, {"kind": kind, "seed": seed, **known_by(policy, recording.spec)}
        self._settings["recording"] = recording.settings
        self._data = {"steps": len(recording), "sha256": recording_digest(recording, len(recording))}
        self._schedule = SCHEDULES[kind]
        self._network: Network = build_predictor(kind, spec).to(device)
        self._optimiser = self._schedule.optimiser(self._network)
        self._adversarial = None
        if isinstance(self._network, CompactPredictor):
            self._adversarial = AdversarialTraining(
                self._network, spec, self._training, policy if factor == 1 else None
            )
        self.tally = Tally()
        frames = self._training.batch(
            self._training.spread(min(BACKGROUND_FRAMES, BACKGROUND_VALUES // math.prod(spec.frame_shape))),
            0,
            1,
            device,
        ).future[:, 0]
        background, self._rate_share = self._network.usual_frame(frames), 1.0
        if isinstance(self._network, CompactPredictor) and (share := rate_share(frames - background)) < 1:
            self._rate_share = share
            self._network.start_by_keeping()
        if checkpoint.exists():
            self._restore()
        else:
            require_empty(folder)
            self._network.background.copy_(background)
            if init:
                source, _, header = load_predictor(zoo.resolve(init, "guard"))
                start_from(self._network, source, header["env"].get("game") == recording.settings["env"].get("game"))
                self._settings["init"] = zoo.label(init, "guard")
            self.checkpoint()

    def update(self, budget_used: float) -> float:
        """One step. Its batch depends on its number alone, so a resumed run equals one that never stopped."""
        rng = np.random.default_rng([self._seed, self.tally.updates])
        if self._adversarial and budget_used >= 1 - self._schedule.adversarial_share:
            loss, error = self._adversarial.loss(self.tally.updates, self._schedule, rng)
        else:
            phase = self._schedule.phase(budget_used)
            windows = self._training.sample(phase.batch, phase.horizon, rng)
            batch = self._training.batch(windows, self._network.history, phase.horizon, self._device)
            loss, error = self._schedule.loss(self._network, batch, rng)
        self.tally.updates += 1
        descend(self._optimiser, loss, self._rate_share * self._schedule.rate(budget_used, self.tally.updates))
        return error

    def snapshot(self) -> None:
        name = f"snapshot-{self.tally.updates:07}.safetensors"
        summary = self.save(name, windows=self.tally.updates // 4)
        self.tally.snapshots.append({"file": name, "updates": self.tally.updates, "mse": summary["held_out"]["mse"]})

    def save(self, name: str, windows: int) -> Header:
        """Measure the network on about `windows` held-out frames, and write it with those figures."""
        windows = min(MOST_HELD_OUT, max(FEWEST_HELD_OUT, windows))
        summary = {
            "kind": self._settings["kind"],
            "seed": self._seed,
            "policy": self._settings["policy"],
            "init": self._settings.get("init"),
            "updates": self.tally.updates,
            "minutes": round(self.tally.seconds / 60, 1),
            "recording": self._recording.summary(),
            "held_out": held_out_errors(self._network, self._held_out, windows),
        }
        env = self._recording.settings["env"]
        save_predictor(self._folder / name, self._network, self._spec, env, summary)
        return summary

    def checkpoint(self) -> None:
        header, tensors = pack_predictor(self._network, self._spec)
        header |= {"settings": self._settings, "data": self._data, "tally": asdict(self.tally)}
        tensors |= prefixed("optimiser", optimiser_tensors(self._optimiser))
        tensors |= prefixed("streams", self._adversarial.tensors() if self._adversarial else {})
        save_tensors(self._folder / CHECKPOINT_FILE, "predictor checkpoint", header, tensors)

    def _require_same_inputs(self, header: Header) -> None:
        recording, data = self._recording, header.get("data")
        # Not every stored checkpoint has a digest of its data.
        names = ("kind", "seed") if data else ("kind", "seed", "recording")
        require_same_run(self._folder, header["settings"], {name: self._settings[name] for name in names})
        require_same_policy(self._folder, header["settings"], self._policy, recording.spec)
        if data and (data["steps"] > len(recording) or recording_digest(recording, data["steps"]) != data["sha256"]):
            raise FileError(
                f"{self._folder} holds a run on another recording. Give that one to go on, or choose another folder."
            )

    def _restore(self) -> None:
        path = self._folder / CHECKPOINT_FILE
        header, tensors = load_tensors(path, "predictor checkpoint")
        with reading(path):
            self._require_same_inputs(header)
            self._settings["init"] = header["settings"].get("init")
            self._network.load_state_dict(under("predictor", tensors))
            restore_optimiser(self._optimiser, under("optimiser", tensors))
            if self._adversarial:
                self._adversarial.restore(under("streams", tensors))
            self.tally = Tally(**header["tally"])
