"""Options that several commands share."""

from typing import Annotated, Any

from typer import Option

POLICY_HELP = (
    "zoo:NAME, hf:OWNER/NAME, FILE.py:FACTORY, or a file: ours, SB3, CleanRL, ONNX, TorchScript, torch.export."
)
ENV_HELP = "An Atari game such as Pong, a Gymnasium id, or FILE.py:FACTORY."

Policy = Annotated[str, Option("--policy", metavar="P", help=POLICY_HELP)]
Output = Annotated[
    str | None,
    Option("--output", help="What the policy returns, if its file does not say: q_values, logits, probs or actions."),
]
InputRange = Annotated[float | None, Option("--input-range", help="255 if the policy wants pixels up to 255, not 1.")]
Trust = Annotated[bool, Option("--trust", help="Open a policy file that runs code: TorchScript or torch.export.")]
Env = Annotated[str, Option("--env", metavar="E", help=ENV_HELP)]
Preprocessing = Annotated[
    str | None,
    Option(
        "--preprocessing", help="Of Atari frames: gymnasium, sb3 or cleanrl.  [default: the guard's or the policy's]"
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
MaxSteps = Annotated[int, Option("--max-steps", help="Cut a game after this many steps.")]
Rate = Annotated[float, Option("--rate", help="False alarms allowed, as a share of clean steps.")]
Device = Annotated[str | None, Option("--device", help="cpu or cuda.  [default: the best one present]")]
Jobs = Annotated[int | None, Option("--jobs", help="Cells to run at once.  [default: one for each core]")]
Force = Annotated[bool, Option("--force", help="Replace --out if it exists.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else, on standard output.")]
RunFolder = Annotated[str, Option("--out", metavar="DIR", help="The run's folder. The same command goes on from it.")]
GuardOut = Annotated[str, Option("--out", metavar="FILE", help="The guard file to write.")]
CheckpointSeconds = Annotated[float, Option("--checkpoint-seconds", help="Time between checkpoints.")]

SUBJECT_OPTIONS = ("env", "output", "input_range", "trust", "device", "sticky", "noise", "preprocessing", "layout")


def subject(given: dict[str, Any], varied: bool = True) -> Any:
    """The `Subject` that a command's arguments name. Pass `locals()`."""
    from visual_foresight.studies.subject import Subject

    settings = {name: given[name] for name in SUBJECT_OPTIONS if name in given}
    return Subject(given["policy"], guard_name=given.get("guard"), varied=varied, **settings)
