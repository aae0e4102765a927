"""Options that several commands share."""

from typing import Annotated

from typer import Option

Policy = Annotated[str, Option("--policy", metavar="P", help="A zoo: name, or a file from train-agent.")]
Env = Annotated[str, Option("--env", metavar="GAME", help="An Atari game, such as Pong or ALE/MsPacman-v5.")]
Seed = Annotated[int, Option("--seed", help="The same seed and step budget give the same result.")]
Sticky = Annotated[float, Option("--sticky", metavar="P", help="Chance that the emulator repeats the last action.")]
Minutes = Annotated[float | None, Option("--minutes", help="Time budget.")]
MaxSteps = Annotated[int, Option("--max-steps", help="Cut a game after this many steps.")]
Rate = Annotated[float, Option("--rate", help="False alarms allowed, as a share of clean steps.")]
Device = Annotated[str | None, Option("--device", help="cpu or cuda.  [default: the best one present]")]
Force = Annotated[bool, Option("--force", help="Replace --out if it exists.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else, on standard output.")]
RunFolder = Annotated[str, Option("--out", metavar="DIR", help="The run's folder. The same command goes on from it.")]
GuardOut = Annotated[str, Option("--out", metavar="FILE", help="The guard file to write.")]
CheckpointSeconds = Annotated[float, Option("--checkpoint-seconds", help="Time between checkpoints.")]
