"""`evaluate`, which makes one `Run` from a user's arguments, and the checks on users' own parts."""

from typing import Any

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.attacks.context import Attack
from visual_foresight.core.devices import default_modes
from visual_foresight.core.errors import ForesightError, SettingError
from visual_foresight.core.progress import quiet
from visual_foresight.core.protocols import NO_DEFENCE
from visual_foresight.core.results import Result
from visual_foresight.defences.foresight.guard import Guard
from visual_foresight.envs.pool import EnvSource
from visual_foresight.evaluation.defending import as_defence
from visual_foresight.evaluation.pairing import pool_for
from visual_foresight.evaluation.rollout import STEP_CAP
from visual_foresight.evaluation.run import Run, Watcher, run
from visual_foresight.evaluation.seeds import TUNING_SEED, seeds_for_testing
from visual_foresight.policies.loading import PolicySource, load_policy

CHECKED_EPISODES, CHECKED_STEPS = 2, 5


@default_modes()
def evaluate(
    policy: PolicySource,
    env: EnvSource,
    *,
    guard: Guard | None = None,
    defence: Any = None,
    attacker: Attacker | None = None,
    episodes: int = 10,
    seed: int = 0,
    max_steps: int = STEP_CAP,
    sticky: float | None = None,
    noise: float = 0.0,
    layout: str | None = None,
    sample: bool = False,
    explore: float = 0.0,
    on_alarm: str = "recover",
    detection: bool = False,
    watch: Watcher | None = None,
) -> Result:
    """Play some episodes, perhaps behind a defence and perhaps under attack.

    Args:
        policy: Anything that `load_policy` takes.
        env: An Atari game's name, a Gymnasium id, a factory or an env.
        guard: A guard to stand before the policy.
        defence: Or any other defence: a function, a module, a `Defence`, or a baseline's name.
        attacker: What perturbs the frames.
        episodes: How many to play, with the seeds from `seed` upwards.
        max_steps: The step limit of each episode.
        sticky: The chance that an Atari game repeats the last action.
        noise: Gaussian camera noise on every frame, in gray levels.
        layout: Where the channels are, if the shape leaves it open.
        sample: Draw each action from the policy's distribution, seeded. Action loss is then its expected value.
        explore: The chance of a random action; 1 measures random play.
        on_alarm: "random" answers an alarm with a random action, which is the paper's control.
        detection: Score the defence as a detector, while the agent takes the actions that clean frames give.
        watch: It is called with every step.

    Returns:
        What `foresight evaluate --json` prints.

    Example:
        >>> attacker = vf.Attacker("fgsm", "8/255", aware=True)
        >>> result = vf.evaluate("zoo:pong", "Pong", defence="dead_band:16", attacker=attacker, episodes=1, max_steps=9)
        >>> result["attack"]["attacked_steps"]
        9
    """
    if guard and defence is not None:
        raise SettingError("Give a guard or another defence, not both.")
    if detection and (not (guard or defence is not None) or not attacker or explore):
        raise SettingError("Scoring detection needs a guard and an attack, and no exploration.")
    defence, policy = guard or defence, load_policy(policy, sample=sample)
    seeds_for_testing(seed, episodes)
    pool = pool_for(env, policy, defence, sticky=sticky, noise=noise, layout=layout)
    policy = policy.fitted_to(pool.spec, "env")
    defence = as_defence(defence, policy, pool)
    if attacker and attacker.needs_defence and defence is NO_DEFENCE:
        raise SettingError("An aware attack needs a guard or another defence.")
    return run(Run(policy, pool, defence, attacker, episodes, seed, max_steps, explore, on_alarm, detection), watch)


def check_defence(defence: Any, policy: PolicySource, env: EnvSource) -> None:
    """Try a defence on fixed images and for a few steps, and say what is wrong with it.

    Args:
        defence: A function or module from a batch of observations to another, or a `Defence`.
        policy: The policy that it will stand before.
        env: That policy's env.

    Raises:
        ForesightError: It fails, returns another shape or scale, mixes the rows of its batch, or misuses its state.

    Example:
        >>> vf.check_defence(lambda obs: obs.clamp(0.1, 0.9), "zoo:pong", "Pong")
    """
    _try("defence", policy, env, defence=defence, attacker=Attacker("noise"))


def check_attack(attack: Attack, policy: PolicySource, env: EnvSource, defence: Any = None) -> None:
    """Run an attack for a few steps, and say what is wrong with it.

    Args:
        attack: A callable from an `AttackContext` to new pixels.
        policy: Its victim.
        env: That policy's env.
        defence: One to attack through, if the attack needs it.

    Raises:
        ForesightError: It fails, or returns anything but a finite tensor like `context.clean`.

    Example:
        >>> vf.check_attack(lambda context: context.clean + context.eps, "zoo:pong", "Pong")
    """
    _try("attack", policy, env, defence=defence, attacker=Attacker(attack, aware=defence is not None))


def _try(part: str, policy: PolicySource, env: EnvSource, **parts: Any) -> None:
    try:
        with quiet():
            evaluate(policy, env, episodes=CHECKED_EPISODES, seed=TUNING_SEED, max_steps=CHECKED_STEPS, **parts)
    except ForesightError:
        raise
    except Exception as error:
        raise SettingError(f"The {part} fails in play with {type(error).__name__}: {error}") from error
