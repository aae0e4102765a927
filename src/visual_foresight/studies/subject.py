"""A policy and an env as the command line names them, so that another process can load them again."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from visual_foresight import user_code, zoo
from visual_foresight.envs.pool import EnvPool, pool_of
from visual_foresight.errors import SettingError
from visual_foresight.evaluation.evaluate import preprocessing_for
from visual_foresight.evaluation.fingerprints import play_digest, policy_hash, probe_outputs, users_code_digest
from visual_foresight.files import Header
from visual_foresight.guard.guard import Guard
from visual_foresight.policies.loading import load_policy, policy_file
from visual_foresight.policies.policy import Policy


@dataclass(frozen=True)
class Subject:
    policy_name: str
    env: str | None = None
    guard_name: str | None = None
    output: str | None = None
    input_range: float | None = None
    trust: bool = False
    device: str | None = None
    sticky: float | None = None
    noise: float = 0.0
    preprocessing: str | None = None
    layout: str | None = None
    varied: bool = False  # Atari games get sticky actions unless `sticky` is given

    @cached_property
    def policy(self) -> Policy:
        return load_policy(
            self.policy_name, output=self.output, input_range=self.input_range, trust=self.trust, device=self.device
        )

    @cached_property
    def guard(self) -> Guard | None:
        return None if self.guard_name is None else Guard.load(self.guard_name, self.policy)

    @cached_property
    def pool(self) -> EnvPool:
        if self.env is None:
            raise SettingError("Give an env with --env.")
        usual = self.preprocessing or preprocessing_for(self.policy, self.guard)
        pool = pool_of(self.env, usual, sticky=self.sticky, noise=self.noise, layout=self.layout, varied=self.varied)
        if self.preprocessing not in (None, pool.description.get("preprocessing")):
            raise SettingError(f"--preprocessing goes with the name of an Atari game, and {self.env} is not one.")
        return pool

    def fingerprint(self) -> Header:
        """Files are not all: a factory imports other modules, and reads weights and settings from anywhere."""
        code = [path for name in (self.policy_name, self.env) if (path := user_code.code_file(name))]
        return {
            "weights": policy_hash(self.policy, self.pool.spec),
            "outputs": probe_outputs(self.policy, self.pool.spec),
            "play": play_digest(self.policy, self.pool),
            "code": users_code_digest(code, self.pool),
        }

    def files(self) -> dict[str, Path]:
        """What a result rests on, besides these settings."""
        found = {
            "policy": policy_file(self.policy_name),
            "guard": self.guard_name and zoo.resolve(self.guard_name, "guard"),
            "env": user_code.code_file(self.env),
        }
        return {name: path for name, path in found.items() if isinstance(path, Path)}
