"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Option

from visual_foresight.core.errors import SettingError

POLICY_HELP = (
    "zoo:NAME, hf:OWNER/NAME, FILE.py:FACTORY, or a file: ours, SB3, CleanRL, ONNX, TorchScript, torch.export."
)
LOG_HELP = "A recording, an .npz, a LeRobot or Minari dataset, a video or a folder of images."
ENV_HELP = "An Atari game such as Pong, Arm, Doom, a Gymnasium id, or FILE.py:FACTORY."

Policy = Annotated[str, Option("--policy", metavar="P", help=POLICY_HELP)]
AnyController = Annotated[
    str | None, Option("--policy", metavar="P", help=f"{POLICY_HELP} Without one, the guard serves any controller.")
]
Output = Annotated[
    str | None,
    Option("--output", help="What the policy returns, if its file does not say: q_values, logits, probs or actions."),
]
InputRange = Annotated[float | None, Option("--input-range", help="255 if the policy wants pixels up to 255, not 1.")]
Trust = Annotated[bool, Option("--trust", help="Open a policy file that runs code: TorchScript or torch.export.")]
Chunk = Annotated[int | None, Option("--chunk", help="The policy plans several actions at once: play this many.")]
Sample = Annotated[bool, Option("--sample", help="Draw each action from the policy's distribution, seeded.")]
Env = Annotated[str, Option("--env", metavar="E", help=ENV_HELP)]
Preprocessing = Annotated[
    str | None,
    Option(
        "--preprocessing", help="Atari frames as in gymnasium, sb3 or cleanrl.  [default: the guard's or the policy's]"
    ),
]
Layout = Annotated[
    str | None, Option("--layout", help="Where a shape is ambiguous: gray-first, gray-last, rgb-first or rgb-last.")
]
Guard = Annotated[str, Option("--guard", metavar="G", help="A zoo: name or a guard file.")]
Preset = Annotated[str, Option("--preset", help="The guard's preset: default or paper.")]
Monitor = Annotated[bool, Option("--monitor", help="The guard raises alarms but changes no action.")]
Seed = Annotated[int, Option("--seed", help="The same seed and step budget give the same result.")]
Sticky = Annotated[
    float | None,
    Option("--sticky", metavar="P", help="Chance that Atari repeats the last action.  [default: 0.25; in evaluate, 0]"),
]
Noise = Annotated[float, Option("--noise", metavar="N", help="Gaussian camera noise on every frame, in gray levels.")]
Explore = Annotated[float, Option("--explore", help="Chance of a random action in the recorded play.")]
Minutes = Annotated[float | None, Option("--minutes", help="Time budget.")]
MaxSteps = Annotated[int, Option("--max-steps", help="End an episode after this many steps.")]
Rate = Annotated[float, Option("--rate", help="False alarms allowed, as a share of clean steps.")]
Device = Annotated[str | None, Option("--device", help="cpu or cuda.  [default: the best one present]")]
Jobs = Annotated[int | None, Option("--jobs", help="Tasks to run at once.  [default: one for each core]")]
Ray = Annotated[str | None, Option("--ray", metavar="ADDRESS", help="Run the tasks on this Ray cluster.")]
Force = Annotated[bool, Option("--force", help="Replace --out if it exists.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else, on standard output.")]
RunFolder = Annotated[str, Option("--out", metavar="DIR", help="The run's folder. The same command resumes from it.")]
GuardOut = Annotated[str, Option("--out", metavar="FILE", help="The guard file to write.")]
CheckpointSeconds = Annotated[float, Option("--checkpoint-seconds", help="Time between checkpoints.")]


@dataclass(frozen=True)
class Loading:
    """How a policy is opened."""

    output: Output = None
    input_range: InputRange = None
    trust: Trust = False
    chunk: Chunk = None
    device: Device = None

    def policy(self, name: str | None, sample: bool = False) -> Any:
        from visual_foresight.policies.loading import load_policy

        if name is not None:
            return load_policy(name, sample=sample, **asdict(self))
        if given := [key for key, value in (asdict(self) | {"sample": sample}).items() if value and key != "device"]:
            raise SettingError(f"There is no policy to apply --{given[0].replace('_', '-')} to. Add --policy.")
        return None


@dataclass(frozen=True)
class Reading:
    """What is read of a video dataset."""

    cameras: Annotated[
        list[str] | None, Option("--camera", metavar="NAME", help="A dataset's camera. Repeatable.  [default: all]")
    ] = None
    actions: Annotated[
        list[str] | None, Option("--action", metavar="KEY", help="A column that holds the action. Repeatable.")
    ] = None
    table: Annotated[
        str | None, Option("--table", metavar="FILE", help="The actions of a video or of images, as CSV or parquet.")
    ] = None


@dataclass(frozen=True)
class Playing:
    """How an env is set up and played."""

    sticky: Sticky = None
    noise: Noise = 0.0
    preprocessing: Preprocessing = None
    layout: Layout = None
    sample: Sample = False

    def pool(self, env: str, policy: Any, guard: Any = None, varied: bool = True) -> Any:
        """Make the env pool. With `varied`, an Atari game gets sticky actions unless `sticky` is given."""
        from visual_foresight.evaluation.pairing import pool_for

        pool = pool_for(
            env,
            policy,
            guard,
            self.preprocessing,
            sticky=self.sticky,
            noise=self.noise,
            layout=self.layout,
            varied=varied,
        )
        if self.preprocessing not in (None, pool.description.get("preprocessing")):
            raise SettingError(f"--preprocessing goes with the name of an Atari game, and {env} is not one.")
        return pool


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with each parameter that is a dataclass spread out into one option for each field."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if is_dataclass(each.annotation)
    }

    @wraps(command)
    def spread(**given: Any) -> None:
        made = {
            name: kind(**{each.name: given.pop(each.name) for each in fields(kind)}) for name, kind in groups.items()
        }
        command(**given, **made)

    flat = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, given in parameters.items()
        for each in (inspect.signature(groups[name]).parameters.values() if name in groups else [given])
    ]
    vars(spread)["__signature__"] = inspect.Signature(flat)
    spread.__annotations__ = {each.name: each.annotation for each in flat}
    return spread
