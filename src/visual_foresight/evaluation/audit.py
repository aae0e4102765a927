"""`audit`: any policies behind any defences, under the same attacks. The worst case is the headline."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from visual_foresight.attacks.attacker import Attacker
from visual_foresight.attacks.epsilon import in_words, parse_epsilon
from visual_foresight.core import user_code
from visual_foresight.core.devices import default_modes
from visual_foresight.core.errors import MismatchError, SettingError, choose, require_positive
from visual_foresight.core.files import Header, StrPath, load_json, save_json, stamped
from visual_foresight.core.folders import locked_folder, require_empty
from visual_foresight.core.progress import say
from visual_foresight.defences.baselines import BASELINES
from visual_foresight.defences.foresight import controls
from visual_foresight.defences.foresight.guard import Guard, guard_to_play
from visual_foresight.envs.pool import EnvSource
from visual_foresight.evaluation import audit_plan as plan
from visual_foresight.evaluation.audit_stages import BLIND, CHEAP_DETECTORS, Audit
from visual_foresight.evaluation.evaluate import check_attack
from visual_foresight.evaluation.fingerprints import policy_hash, versions
from visual_foresight.evaluation.pairing import pool_for
from visual_foresight.evaluation.runner import Runner
from visual_foresight.evaluation.sanity_check import FEWEST_TELLING_STEPS, sanity_check
from visual_foresight.evaluation.seeds import seeds_for_testing
from visual_foresight.evaluation.shipping import content_digest
from visual_foresight.evaluation.target import Target
from visual_foresight.evaluation.tasks import Store
from visual_foresight.evaluation.workers import workers
from visual_foresight.policies.loading import PolicySource, load_policy
from visual_foresight.policies.policy import Policy
from visual_foresight.report.audit import write_audit_report
from visual_foresight.report.leaderboard import leaderboard

RESULT = "audit.json"
TAKEN_NAMES = ("none", "random", BLIND, *CHEAP_DETECTORS)


@default_modes()
def audit(
    policy: PolicySource | Sequence[PolicySource] | Mapping[str, PolicySource],
    env: EnvSource,
    *,
    guard: Guard | StrPath | Sequence[Guard | StrPath] | None = None,
    defences: Mapping[str, Any] | None = None,
    attacks: Mapping[str, Any] | None = None,
    standard_attacks: Sequence[str] | None = None,
    baselines: Sequence[str] = tuple(BASELINES),
    eps: str | float | Sequence[str | float] | None = None,
    full: bool = False,
    skip_paper: bool = False,
    episodes: int | None = None,
    max_steps: int | None = None,
    attack_steps: int | None = None,
    horizon: int | None = None,
    sticky: float | None = None,
    noise: float = 0.0,
    layout: str | None = None,
    sample: bool = False,
    seed: int = 0,
    out: StrPath | None = None,
    jobs: int | None = None,
    ray: str | None = None,
) -> Header:
    """Attack a policy with no defence, behind the cheap baselines, and behind any guard and defences of your own.

    Args:
        policy: Anything that `load_policy` takes. A list of them, or a dict by name, is audited side by side.
        env: An Atari game's name, a Gymnasium id, a factory or an env.
        guard: A guard, its file or its `zoo:` name. In a list, each goes with the policy that it was fitted for.
        defences: Your own defences, by name: functions, modules or `Defence` objects.
        attacks: Your own attacks, by name. They run beside the standard ones, and know the defence.
        standard_attacks: Run these standard attacks, by their names in the report, in place of the usual ones.
        baselines: Run only these of the cheap baselines.
        eps: One or more epsilons. It is 8/255 unless given, and with `full` 1/255 too.
        full: Use every attack, with more iterations, and play the worst of them on 10 fresh episodes. This takes hours.
        skip_paper: Leave out the guard's preset `paper`.
        episodes: How many episodes the screening plays.
        max_steps: The step limit of each screening episode.
        attack_steps: The iterations of the standard attacks.
        horizon: With `full`, the step limit of a fresh episode.
        sticky: The chance that an Atari game repeats the last action; 0.25 unless given.
        noise: Gaussian camera noise on every frame, in gray levels.
        layout: Where the channels are, if the shape leaves it open.
        sample: Draw each action from the policy's distribution, seeded. Action loss is then its expected value.
        seed: The seed of the first fresh episode.
        out: A folder for the page, tables, figures and results. The same call resumes from what it holds.
        jobs: How many processes to use; one for each core unless given.
        ray: The address of a Ray cluster to use instead.

    Returns:
        What `foresight audit --json` prints. Its `leaderboard` has a row for each policy, threat and defence.

    Example:
        >>> report = vf.audit("zoo:pong", "Pong", defences={"dim": lambda obs: obs * 0.9}, baselines=[],
        ...                   standard_attacks=["fgsm"], episodes=2, max_steps=20, jobs=1)
        >>> sorted(row["defence"] for row in report["leaderboard"])
        ['dim', 'none']
    """
    sizes: Header = {"games": episodes, "max_steps": max_steps, "steps": attack_steps, "horizon": horizon}
    for name, size in zip(("episodes", "max_steps", "attack_steps", "horizon"), sizes.values(), strict=True):
        require_positive(name, size)
    if horizon and not full:
        raise SettingError("A horizon is for the fresh episodes of a full audit. The screening's is max_steps.")
    scale = replace(plan.FULL if full else plan.SCREENING, **{name: size for name, size in sizes.items() if size})
    epsilons = sorted({parse_epsilon(each) for each in _listed(eps) or scale.epsilons})
    if not epsilons[0]:
        raise SettingError("An epsilon of 0 is clean play, which every audit measures.")
    scale = replace(scale, epsilons=tuple(map(in_words, epsilons)))
    seeds_for_testing(seed, max(1, scale.whole_games))
    own_defences, own_attacks = _own("defence", defences), _own("attack", attacks)
    chosen, unchosen = _attacks(scale, standard_attacks, own_attacks)

    audits, policies = [], [load_policy(each, sample=sample) for each in _policies(policy)]
    for each, its_guard in zip(policies, _guards(_listed(guard), policies), strict=True):
        pool = pool_for(env, each, its_guard, sticky=sticky, noise=noise, layout=layout, varied=True)
        each = each.fitted_to(pool.spec, "env")
        if each.runs_in_torch(pool.spec):
            each.require_gradients(pool.spec)
        given: Header = {"none": None} | {name: name for name in baselines if choose("baseline", name, BASELINES)}
        if its_guard:
            its_guard.require_fits(each, pool.spec, pool.description)
            given |= _of_guard(its_guard, skip_paper)
        if taken := [name for name, own in own_defences.items() if name in (*given, *TAKEN_NAMES) and own != name]:
            raise SettingError(f"The audit has a defence named {taken[0]} already. Give yours another name.")
        target = Target(each, pool, given | own_defences, {k: v for k, v in own_attacks.items() if callable(v)})
        for attack in target.attacks.values():
            if not getattr(attack, "needs", ()):
                check_attack(attack, each, pool)
        audits.append(Audit(target, scale, chosen, seed))

    with ExitStack() as stack:
        folder = stack.enter_context(locked_folder(out or stack.enter_context(tempfile.TemporaryDirectory())))
        document = _run(audits, folder, _usable_jobs(audits, jobs, ray), ray, unchosen)
        if out is None:
            return document
        save_json(folder / RESULT, "audit", document)
        return document | write_audit_report(load_json(folder / RESULT), folder)


def _run(audits: list[Audit], folder: Path, jobs: int | None, ray: str | None, unchosen: list[str]) -> Header:
    weights = {}
    for target in (each.target for each in audits):
        suffix = f" of {target.policy.source}" * (len(audits) > 1)
        weights["policy" + suffix] = policy_hash(target.policy, target.pool.spec)["sha256"]
        if BLIND in target.defences:
            core = target.defences["default"]
            tensors = core.predictor.state_dict().values() if isinstance(core.predictor, nn.Module) else []
            scaling = core.preset.centres, core.preset.scales  # a threshold is often exactly 1
            weights["guard" + suffix] = content_digest((list(tensors), core.threshold, scaling))
    if not (folder / RESULT).exists():
        if not Store(folder).is_begun():
            require_empty(folder)
    elif not set(load_json(folder / RESULT, "audit")["weights"].values()) <= set(weights.values()):
        raise SettingError(f"{folder} holds the audit of another policy or guard. Choose another folder.")
    with workers(jobs, ray) as chosen:
        say(f"This takes roughly {sum(each.seconds() for each in audits) / 60:,.0f} core-minutes.")
        runner, parts = Runner(Store(folder), chosen), []
        for each in audits:
            looked = sanity_check(
                each.target.policy, each.target.pool, min(2 * each.scale.max_steps, FEWEST_TELLING_STEPS)
            )
            parts.append(each.run(runner) | {"warnings": looked["problems"]})
            parts[-1]["left_out"] += [f"Not asked for: {', '.join(unchosen)}."] * bool(unchosen)
    document = parts[0] if len(parts) == 1 else {"audits": parts}
    shared = {"versions": versions(), "weights": weights, "failures": runner.failures}
    return stamped("audit", {"leaderboard": leaderboard(document), **document, **shared})


def _usable_jobs(audits: list[Audit], jobs: int | None, ray: str | None) -> int | None:
    if not ray and (jobs == 1 or any(each.target.pool.is_one_instance for each in audits)):
        return 1
    try:
        all(each.target.copy_for_workers for each in audits)
    except Exception as error:  # pickling runs the objects' own code
        if ray:
            raise SettingError(f"The policy, env, defences and attacks cannot all be sent to Ray: {error}") from error
        say(f"One process does all the work, since not everything can be copied to others: {error}")
        return 1
    return jobs


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _policies(given: Any) -> list[Policy]:
    """Load the policies, and give each a distinct name."""
    if isinstance(given, Mapping):
        return [replace(load_policy(source), source=str(name)) for name, source in given.items()]
    if not (policies := [load_policy(source) for source in _listed(given)]):
        raise SettingError("An audit needs a policy.")
    names = [each.source for each in policies]
    return [
        replace(each, source=f"{each.source} ({place})") if names.count(each.source) > 1 else each
        for place, each in enumerate(policies, 1)
    ]


def _guards(sources: list[Any], policies: list[Policy]) -> list[Guard | None]:
    """The guard that was fitted for each policy, or None."""
    found: list[Guard | None] = [None] * len(policies)
    for source in sources:
        errors = []
        for place, policy in enumerate(policies):
            try:
                guard = guard_to_play(source, policy)
            except MismatchError as error:
                errors.append(error)
                continue
            if found[place]:
                raise SettingError(f"Two guards fit {policy.source}. Give one of them among the defences.")
            found[place] = guard
        if len(errors) == len(policies):
            raise errors[0]
    return found


def _of_guard(guard: Guard, skip_paper: bool) -> Header:
    names = [name for name in guard.file.presets if name != "paper" or not skip_paper]
    presets = {name: Guard(guard.file, guard.policy, name).core for name in names}
    return presets | {BLIND: controls.blind(guard.core)} | controls.cheap_detectors(guard)


def _own(kind: str, given: Mapping[str, Any] | None) -> Header:
    if given is not None and not isinstance(given, Mapping):
        raise SettingError(f'Give your {kind}s by name, as in {{"mine": {kind}}}.')
    return {
        str(name): user_code.part(each) if user_code.code_file(each) else each for name, each in (given or {}).items()
    }


def _attacks(scale: plan.Scale, names: Sequence[str] | None, own: Header) -> tuple[dict[str, Header], list[str]]:
    """The settings of the attacks that run, and the names of the standard attacks that do not."""
    standard = plan.standard_attacks(scale)
    chosen = {
        name: choose("attack", name, standard)
        for name in (plan.usual_attacks(scale) if names is None else _listed(names))
    }
    for name, attack in own.items():
        Attacker(attack)  # it refuses what is no attack
        if name in standard and attack != name:
            raise SettingError(f"The audit has an attack named {name} already. Give yours another name.")
        named: Header = {"own": name} if callable(attack) else {"attack": attack}
        chosen[name] = standard.get(name) or named | {"aware": True}
    if not chosen:
        raise SettingError("An audit needs at least one attack.")
    return chosen, [name for name in standard if name not in chosen]
