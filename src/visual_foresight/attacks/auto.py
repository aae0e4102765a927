"""An ensemble that finds the hole in a defence by itself."""

import math
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from visual_foresight.attacks.context import AttackContext
from visual_foresight.attacks.lookahead import Poison
from visual_foresight.attacks.members import MEMBERS, RETRY_EVERY
from visual_foresight.attacks.search import OBJECTIVE, Search
from visual_foresight.core.errors import ForesightWarning, require_positive
from visual_foresight.core.protocols import NO_DEFENCE

# A member pays one credit for each step that it runs. Without credit it is dropped, and only tried now and then.
FIRST_CREDIT, WIN, MOST_CREDIT = 2, 4, 10
FULL_STEPS = 5  # with fewer, members earn less and are retried less often, or they would take most of the time
CLEAR_HARM = 0.02  # of the action loss
UNPLANNED_STEPS = 4
QUERIES = 10  # times the steps, where there are no gradients
BLACK_BOX = "The policy gives no usable gradients, so auto can only search at random. That cannot show robustness."


@dataclass(frozen=True)
class Auto:
    """Its members make candidates, and the one that does most harm through the real defence is delivered.

    Each episode keeps its own account of the members, so results do not depend on the batch.
    """

    steps: int = 10  # of the main ascent; an env stops once it has the worst action
    knows_defence = True
    plans_ahead: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_positive("steps", self.steps)

    def __call__(self, context: AttackContext) -> Tensor:
        search, names, steps, main = Search(context), list(MEMBERS), self.steps, "gradient"
        if not context.policy.gives_gradients(context.spec):
            names, steps, main = ["squares"], QUERIES * steps, "squares"
            if not context.states[0].step:
                warnings.warn(BLACK_BOX, ForesightWarning, stacklevel=1)
        elif context.view.defence is NO_DEFENCE:  # the other routes give the same gradient
            names = ["gradient", "squares"]

        credits = [each.notes.setdefault("credit", Counter(FIRST_CREDIT * names)) for each in context.states]
        thrift = math.ceil(FULL_STEPS / self.steps)
        retried = torch.tensor([state.step % (thrift * RETRY_EVERY) == 0 for state in context.states])
        reached: dict[str, Tensor] = {}  # the harm of each member, where it clearly beat those before it
        for name in names:
            due = retried | torch.tensor([name == main or name in credit for credit in credits])
            if len(envs := search.everyone[due.to(search.is_done) & ~search.is_done]):
                (member, share), before = MEMBERS[name], search.harm.clamp_min(0)
                member(search, envs, math.ceil(share * steps))
                reached[name] = search.harm.masked_fill(search.harm < before + CLEAR_HARM, -torch.inf)
                for env in envs.tolist():
                    credits[env] -= Counter([name])
        for name, harm in reached.items():
            for env in (harm > search.harm - CLEAR_HARM).nonzero()[:, 0].tolist():
                credits[env][name] = min(MOST_CREDIT, credits[env][name] + math.ceil(WIN / thrift))
                context.states[env].wins[name] += 1
        if self.plans_ahead and main == "gradient":
            self._plan_ahead(search)
        search.remember()
        return search.best

    def _plan_ahead(self, search: Search) -> None:
        """A frame that can do no harm now is spent on the defence's memory, if the budget allows."""
        envs, steps = search.everyone[search.harm < CLEAR_HARM / 2], (self.steps - UNPLANNED_STEPS) // 2
        if len(envs) and steps > 0 and "memory" in search.whole.view.defence.offers:
            search.judge(envs, Poison(OBJECTIVE, steps)(search.context(envs)), wins_ties=True)
