"""The pictures that let a reader judge an incident."""

from itertools import islice

from visual_foresight.core.files import Header
from visual_foresight.core.frames import Array
from visual_foresight.inspection.judging import Normal
from visual_foresight.inspection.pictures import resized
from visual_foresight.logs.dataset import Episode
from visual_foresight.report.pages import webp_uri

WIDTH, CLIP_FPS = 280, 15
SECONDS_BEFORE, SECONDS_AFTER, SETTLING_STEPS = 0.7, 1.5, 2


def pictures_of(episode: Episode, incident: Header, normal: Normal) -> dict[str, str]:
    """By their captions: a frame of the incident, what was expected in its place, and a clip of how it began."""
    camera, first, last = incident["camera"], incident["first_step"], incident["last_step"]
    height, width = episode.dataset.cameras[camera]
    size = min(width, WIDTH), max(1, round(height * min(1, WIDTH / width)))

    def frames(start: int, count: int = 1, stride: int = 1) -> list[Array]:
        return [resized(each, size) for each in islice(episode.frames(camera, start=max(0, start)), 0, count, stride)]

    step = min(last, first + SETTLING_STEPS)
    if incident["cause"] == "frozen":
        step, caption, expected = last, "The next new frame", frames(last + 1)
    elif incident["cause"] == "delay":
        step = (first + last) // 2
        caption, expected = "The frame that was due then", frames(step + round(incident["size"]["steps"]))
    elif first > SETTLING_STEPS:
        caption, expected = "Just before", frames(first - SETTLING_STEPS)
    else:
        caption, expected = "The usual view", [resized(normal.view.usual, size)] if normal.view else []
    stride, lead = max(1, round(normal.pace / CLIP_FPS)), round(SECONDS_BEFORE * normal.pace)
    clip = frames(first - lead, lead + round(SECONDS_AFTER * normal.pace), stride)
    found = {f"Step {step}": frames(step), caption: expected, "How it began": clip}
    return {name: webp_uri(each, normal.pace / stride) for name, each in found.items() if each}
