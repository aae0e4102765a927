"""`hf:owner/name`: the checkpoint in a Stable-Baselines3 or CleanRL repository on the Hugging Face Hub."""

from pathlib import Path

from visual_foresight.core.errors import FileError, needs_extra

PREFIX = "hf:"
CHECKPOINTS = ("*.cleanrl_model", "*.zip")
NOT_CHECKPOINTS = ("train_eval_metrics.zip",)  # RL Zoo uploads its logs beside the model


def is_name(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(PREFIX)


def download(source: str) -> Path:
    """Download a repository's checkpoint. `hf:owner/name/file` picks one file of several."""
    with needs_extra("hub"):
        from huggingface_hub import snapshot_download

    parts = source[len(PREFIX) :].split("/", 2)
    if len(parts) < 2:
        raise FileError(f"Write {source} as hf:owner/name, like hf:sb3/dqn-PongNoFrameskip-v4.")
    patterns = parts[2:] or list(CHECKPOINTS)
    try:
        folder = snapshot_download("/".join(parts[:2]), allow_patterns=patterns, ignore_patterns=list(NOT_CHECKPOINTS))
    except Exception as error:  # the hub's errors come from several libraries
        raise FileError(f"Cannot fetch {source}: {' '.join(str(error).split())[:200]}") from error
    found = [path for pattern in patterns for path in Path(folder).glob(pattern) if path.name not in NOT_CHECKPOINTS]
    if len(found) != 1:
        names = ", ".join(sorted(path.name for path in found)) or "none"
        raise FileError(f"{source} should hold one checkpoint, but has {names}. Name it: hf:owner/name/file.")
    return found[0]
