"""The threats that a new guard is tried against, on a stretch of held-out play."""

from dataclasses import replace

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.core.files import Header
from visual_foresight.core.progress import progress
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.evaluation.playback import PlaybackPool
from visual_foresight.evaluation.run import Run, run
from visual_foresight.logs.recording import Recording

THREATS = (("linf", "8/255"), ("linf", "16/255"), ("patch", 8), ("l0", 30))
AUTO_STEPS = 3
FEWEST_STEPS, MOST_STEPS = 8, 400
GUARD_STEPS_PER_STEP = 50  # what a step under all the threats costs, with the search for the patch's place


def screened(guard: Guard, held_out: Recording, noise: float, steps: int) -> list[Header]:
    """The action loss under `auto`, with the guard and without. With no gradients, that would show nothing."""
    steps = min(steps, MOST_STEPS, len(held_out) // 2)
    if steps < FEWEST_STEPS or not guard.policy.gives_gradients(held_out.spec):
        return []
    stretch = held_out.parts((0.4, 0.4 + steps / len(held_out)))[0]  # little happens at an episode's start
    clean = Run(guard.policy, PlaybackPool(stretch).with_noise(noise), episodes=len(stretch.episodes))
    found: list[Header] = []
    with progress("Attacking the guard") as report:
        for threat, size in THREATS:
            report(len(found) / len(THREATS), threat)
            fitting = min(int(size), *held_out.spec.frame_shape[1:]) if threat == "patch" else size
            plan = replace(clean, attacker=Attacker("auto", fitting, threat=threat, steps=AUTO_STEPS))
            bare, guarded = run(plan), run(replace(plan, defence=guard.core))
            assert guarded["guard"]
            found.append(
                {
                    "threat": threat,
                    "size": fitting,
                    "steps": len(stretch),
                    "action_loss": {"bare": bare["action_loss"]["mean"], "guarded": guarded["action_loss"]["mean"]},
                    "incidents": guarded["guard"]["incidents"],
                }
            )
    return found
