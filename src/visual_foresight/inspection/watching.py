"""The scan of one camera in a live loop: at each step, the latest stretch is judged as a take."""

from collections import deque
from typing import NamedTuple

import numpy as np

from visual_foresight.core.frames import Array
from visual_foresight.inspection.judging import Normal
from visual_foresight.inspection.pictures import log_gain
from visual_foresight.inspection.signs import DELAY_SECONDS, NEARBY, Sign, Signs
from visual_foresight.inspection.takes import LONGEST_TAKE, Meter

LOOK_FRAMES = 9  # for the median frame, which is made again once a second


class Seen(NamedTuple):
    score: float  # the strongest sign that still lasts, as a share of its limit
    signs: list[Sign]  # those beyond their limits
    confirmed: list[Sign]  # those of them that later frames have borne out


class Watch:
    def __init__(self, normal: Normal) -> None:
        self._normal, self._meter = normal, Meter(LONGEST_TAKE)
        self._gains: deque[float] = deque(maxlen=LONGEST_TAKE)
        self._delays: list[Sign] = []
        self._late_until = 0.0

    def step(self, image: Array, actions: Array | None) -> Seen:
        """`actions` has a row for each step so far, up to `LONGEST_TAKE`."""
        normal, meter, view = self._normal, self._meter, self._normal.view
        meter.add(image)
        if meter.steps == 1:
            self._lit = view.usual if view else meter.frames[0]
        self._gains.append(log_gain(meter.frames[-1], self._lit))
        if is_due := (meter.steps - 1) % max(1, round(normal.pace)) == 0:
            self._look = meter.look(LOOK_FRAMES)
            self._gain = log_gain(self._look.usual, view.usual) if view else 0.0
        signs = Signs(meter.take(0, 0, "", actions, self._look, np.array(self._gains) - self._gain), normal.whole)
        if is_due:
            # Early in an episode all things lie still, and any of them could be taken for a sticker.
            is_long = meter.steps >= min(map(len, normal.sample))
            self._views = [each for each in signs.views if is_long or each.cause != "patch"]
        signs.views = [each._replace(end=len(signs.take)) for each in self._views]
        return self._judged(signs)

    def _judged(self, signs: Signs) -> Seen:
        normal, steps = self._normal, len(signs.take)
        limits = normal.limits(normal.whole)
        lingering = {"stall": NEARBY + 1, "delay": normal.pace}  # a stall may show only by the jump that ends it

        def lasts(sign: Sign) -> bool:
            return sign.end + lingering.get(sign.kind, 0) >= steps

        found = list(filter(lasts, normal.incidents(signs)))
        if delays := [each for each in found if each.cause == "delay"]:
            self._delays, self._late_until = delays, self._meter.steps + DELAY_SECONDS * normal.pace
        elif self._meter.steps < self._late_until:  # a delay shows only while the robot moves
            found += self._delays
        shares = [each.strength / limits[each.kind] for each in (*filter(lasts, signs.events), *found)]
        shares += [(abs if kind == "light" else float)(each[-1]) / limits[kind] for kind, each in signs.levels.items()]
        score = max(shares) if found else min(1.0, max(0.0, *shares))  # a sign that another explains is no alarm
        return Seen(float(score), found, [each for each in found if each.start + normal.whole.shortest <= steps])
