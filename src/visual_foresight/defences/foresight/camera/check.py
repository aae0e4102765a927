"""One step's check of the cameras: what time the frame shows, and how it must be moved to fit."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from visual_foresight.core.branching import only_for
from visual_foresight.core.cameras import by_camera, from_cameras
from visual_foresight.core.causes import MEASURES
from visual_foresight.core.frames import per_env, remembering
from visual_foresight.core.scaling import reduction_for, shrunk
from visual_foresight.core.spec import Spec
from visual_foresight.defences.foresight.camera import timing
from visual_foresight.defences.foresight.camera.alignment import MOTION_BAND, Alignment, is_posed
from visual_foresight.defences.foresight.camera.appearance import cover_much, is_smooth
from visual_foresight.defences.foresight.camera.norms import CONCERNS, Norms, scene_of
from visual_foresight.defences.foresight.camera.optics import Pose
from visual_foresight.defences.foresight.camera.timing import LONGEST_DELAY, DelayTest, Predict, ReplayTest

CLEAR = 0.35  # of a preference between two timelines
RETURN = 2  # evidence for no delay counts double, since a sound camera is the likelier
DOUBT = 3  # times the evidence is asked where the actions hardly show, since it is then mostly chance
HEAD_START = 1.5  # the evidence for a delay, from a stall that may also have been a pause
SUSPECT_STEPS = 200  # after the world ran on behind a repeated frame, further repeats are no pause


class CameraState(NamedTuple):
    """A field with a second axis has a column for each camera, unless it says otherwise."""

    pose: Tensor
    tried: Tensor
    stalled: Tensor  # steps since the last new frame
    bridging: Tensor  # above 0 once motion was predicted in those steps
    suspect: Tensor  # steps left
    delay: Tensor
    # Another account of the time: the history before a stall, or the present while frames are late.
    other_frames: Tensor
    other_delay: Tensor  # plus 1; 0 if there is none
    delays: DelayTest
    replays: ReplayTest
    concerns: Tensor  # the summed evidence of each kind
    cause: Tensor
    size: Tensor


def initial_camera_state(frames: Tensor, cameras: int) -> CameraState:
    def zeros(*shape: int) -> Tensor:
        return frames.new_zeros(len(frames), *shape)

    return CameraState(
        pose=zeros(cameras, len(Pose._fields)),
        tried=zeros(cameras, 2),
        stalled=zeros(cameras),
        bridging=zeros(cameras),
        suspect=zeros(),
        delay=zeros().long(),
        other_frames=frames.clone(),
        other_delay=zeros().long(),
        delays=DelayTest(zeros(LONGEST_DELAY + 1), zeros()),
        replays=ReplayTest(zeros(timing.LONGEST_REPLAY, timing.SIGNATURE), zeros(timing.LONGEST_REPLAY)),
        concerns=zeros(len(CONCERNS)),
        cause=zeros().long(),
        size=zeros(len(MEASURES)),
    )


class Timeline(NamedTuple):
    frames: Tensor
    prediction: Tensor
    delay: Tensor
    leaning: Tensor  # of this frame, towards the other timeline


@dataclass(eq=False)
class CameraCheck:
    """`frame` is the repaired frame, and `timeline` the history that it follows. The rest is computed when read."""

    norms: Norms
    spec: Spec
    predict: Predict
    before: CameraState
    frames: Tensor
    actions: Tensor
    age: Tensor
    prediction: Tensor
    arrived: Tensor  # whole gray levels; for a lost camera, its last frame
    last_frame: Tensor
    lost: Tensor  # a column for each camera

    def __post_init__(self) -> None:
        spec, before, self.factor = self.spec, self.before, reduction_for(self.spec)
        scenes = (scene_of(each, self.age.device) for each in self.norms.maps)
        self.alignments = [Alignment(self.norms, *each, self.factor) for each in enumerate(scenes)]
        started = self.age[:, None] > 0
        repeated = (self._largest(self.arrived - self.last_frame) == 0) & started
        self.stalled = (before.stalled + 1) * (repeated | self.lost)
        self.bridging = only_for(
            self.stalled.amax(1) > 0,
            self._bridging,
            (self.prediction, self.frames, before.bridging + self.lost, self.stalled),
            torch.zeros_like(self.stalled),
        )
        self.bridged = ((self.bridging > 0) & (self.stalled <= self.norms.horizon)) | (self.lost & ~started)

        self.is_new = self.stalled.amax(1) == 0
        can_switch = self.is_new & (before.other_delay > 0) & (before.other_delay <= LONGEST_DELAY + 1)
        held = Timeline(self.frames, self.prediction, before.delay, torch.zeros_like(before.suspect))
        other = before.other_frames, (before.other_delay - 1).clamp(0, LONGEST_DELAY)
        self.timeline = only_for(
            can_switch, self._likelier, (held, *other, self.actions, self.arrived, before.pose), held
        )

        pairs = zip(
            self.alignments, *(by_camera(spec, each) for each in (self.arrived, self.timeline.prediction)), strict=True
        )
        self.aligned, parts = [], []
        for camera, (align, frame, guess) in enumerate(pairs):
            stalls = torch.stack([before.stalled[:, camera], self.stalled[:, camera]], dim=1) > 0
            self.aligned.append(align(frame, guess, before.pose[:, camera], before.tried[:, camera], self.age, stalls))
            parts.append(per_env(~self.bridged[:, camera], self.aligned[-1].frame, guess))
        self.frame = from_cameras(spec, parts)

    def _largest(self, change: Tensor) -> Tensor:
        return torch.stack([each.flatten(1).amax(1) for each in by_camera(self.spec, change.detach().abs())], dim=1)

    def _bridging(self, prediction: Tensor, frames: Tensor, begun: Tensor, stalled: Tensor) -> Tensor:
        moves = self._largest(prediction - frames[:, -self.spec.colours :]) > MOTION_BAND / 255
        return (begun + moves) * (stalled > 0)

    def _likelier(
        self, held: Timeline, frames: Tensor, delay: Tensor, actions: Tensor, arrived: Tensor, pose: Tensor
    ) -> Timeline:
        """After a stall, the picture has caught up or runs on late. A late one may catch up at any step."""
        other = self.predict(frames, actions, delay)
        sides = by_camera(self.spec, arrived.detach()), by_camera(self.spec, (held.prediction + other).detach() / 2)
        parts = [
            align.undone(pose[:, align.camera], frame, guess, 1)
            for align, frame, guess in zip(self.alignments, *sides, strict=True)
        ]
        leaning = timing.preference(from_cameras(self.spec, parts), held.prediction, other, self.factor)[0].detach()
        # The world's own pauses look the same, and so does a stall whose repeats went into the history.
        later, longest = delay - held.delay, 0 if self.norms.learning else self.norms.horizon
        delay = torch.where((later > self.norms.pauses) & (later <= longest), delay, torch.minimum(delay, held.delay))
        chosen = partial(per_env, leaning > CLEAR)
        return Timeline(chosen(frames, held.frames), chosen(other, held.prediction), chosen(delay, held.delay), leaning)

    def repainted_cameras(self) -> list[Tensor]:
        """A smooth change within the bound could be an attack, so much of the frame must also lie beyond it."""
        return [
            is_smooth(align.small(each.frame), align.scene) & cover_much(each.outside)
            for align, each in zip(self.alignments, self.aligned, strict=True)
        ]

    @cached_property
    def pose(self) -> Tensor:
        return self.before.pose if self.norms.learning else torch.stack([each.pose for each in self.aligned], dim=1)

    @cached_property
    def is_posed(self) -> Tensor:
        return is_posed(self.pose.flatten(1))

    @cached_property
    def is_known(self) -> Tensor:
        """Whether calibration saw the scene. In another, the predictor's errors can favour any delay."""
        return ~torch.stack([cover_much(each.outside) for each in self.aligned]).any(0)

    @cached_property
    def looks_ahead(self) -> Tensor:
        furthest = self.norms.horizon * self.norms.looks_ahead
        return (self.timeline.delay > 0) & (self.timeline.delay + self.stalled.amax(1) <= furthest)

    @cached_property
    def caught_up(self) -> Tensor:
        """The frame shows that the world ran on behind the stall that has just ended."""
        return (self.before.stalled.amin(1) > self.norms.skips) & (self.timeline.leaning < -CLEAR)

    def present(self, restored: Tensor) -> Tensor:
        """The history that ends with `restored`, rolled forward to the present."""

        def roll(frames: Tensor, actions: Tensor, delay: Tensor) -> Tensor:
            return timing.rolled(self.predict, frames, actions, delay)

        frames = remembering(self.timeline.frames, restored, self.age > 0)
        return only_for(self.looks_ahead, roll, (frames, self.actions, self.timeline.delay), frames)

    def lateness(self, restored: Tensor) -> Tensor:
        """This frame's evidence for the likeliest other delay. It is for attackers, who follow its gradient."""
        step = restored, self.timeline.prediction, self.timeline.frames, self.actions
        evidence = (4 * timing.preferences(self.predict, self.factor, *step)[0]).logsumexp(1)
        return evidence.masked_fill(~self.is_known, -torch.inf)

    def memory(self, present: Tensor) -> CameraState:
        """The next state, but for the tests that take further predictions."""
        before, timeline, stalled = self.before, self.timeline, self.stalled.amin(1).long()
        other_frames = per_env(stalled != 1, before.other_frames, self.frames)
        keeps_present = self.looks_ahead & (stalled == 0)
        return before._replace(
            pose=self.pose,
            tried=torch.stack([each.tried for each in self.aligned], dim=1),
            stalled=self.stalled,
            bridging=self.bridging,
            suspect=torch.maximum(before.suspect - 1, self.caught_up * float(SUSPECT_STEPS)),
            delay=timeline.delay,
            other_frames=per_env(~keeps_present, other_frames, present.detach()),
            other_delay=(stalled > 0) * (timeline.delay + stalled + 1) + keeps_present,
        )

    def tested(self, memory: CameraState, restored: Tensor) -> CameraState:
        """`memory` after the tests for a delay and a replay."""
        timeline, before, norms = self.timeline, self.before, self.norms
        misfits = torch.stack([each.misfits[:, 0] for each in self.aligned], dim=1)
        surprised = (misfits > misfits.new_tensor(norms.surprise)).any(1)
        arrived = self.arrived.detach()
        replays = before.replays.after(arrived if self.factor == 1 else shrunk(arrived, self.factor), surprised)

        def test(delays: DelayTest, delay: Tensor, age: Tensor, is_off: Tensor, *step: Tensor) -> DelayTest:
            return delays.after(self.predict, self.factor, step, delay, age, is_off)

        step = restored.detach(), timeline.prediction.detach(), timeline.frames.detach(), self.actions
        is_known = self.is_known
        delays = DelayTest(before.delays.rivals * is_known[:, None], before.delays.unrelated * is_known)
        inputs = delays, timeline.delay, self.age, surprised, *step
        delays = only_for(self.is_new & (self.age > 0) & is_known, test, inputs, delays)
        hinted = (before.other_delay * (timeline.leaning > CLEAR) - 1)[:, None]
        is_hinted = hinted == torch.arange(LONGEST_DELAY + 1, device=hinted.device)
        delays = delays._replace(rivals=delays.rivals + HEAD_START * is_hinted)
        evidence, likeliest = (delays.rivals * delays.rivals.new_tensor([RETURN] + [1] * LONGEST_DELAY)).max(1)
        limit = norms.delay * (1 if norms.delay_steps else DOUBT)
        delay = torch.where(evidence > limit, likeliest, timeline.delay)
        stays = delay == before.delay
        delays = DelayTest(delays.rivals * stays[:, None], delays.unrelated.clamp(max=2 * norms.unrelated))
        other_delay = memory.other_delay * (delay == timeline.delay)
        return memory._replace(delay=delay, other_delay=other_delay, delays=delays, replays=replays)
