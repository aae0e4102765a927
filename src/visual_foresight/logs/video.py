"""Frames from a video file, through FFmpeg."""

import math
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import dropwhile, islice, takewhile
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from visual_foresight.core.frames import Array
from visual_foresight.logs.dataset import MOST_PIXELS, MOST_STEPS, Clip
from visual_foresight.logs.findings import FlawError, flaws_of, require_at_most

# FFmpeg tells a format from the contents, and a playlist would make it open other files and URLs.
CONTAINER = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "none"}
DECODER = {"max_pixels": str(MOST_PIXELS), "err_detect": "explode"}  # or else it paints over damage


def frame_rate(path: Path) -> float | None:
    with _opened(path) as (_, stream):
        return float(stream.average_rate) if stream.average_rate else None


def video_clip(path: Path, start: float = -math.inf, end: float = math.inf) -> Clip:
    """The frames from `start` to before `end`, in seconds. They are counted without being decoded."""
    with _opened(path) as (container, stream):
        tick, times, reached = float(stream.time_base or 0), array("q"), -math.inf
        if start > 0:
            container.seek(int(start / tick), stream=stream)
        for packet in container.demux(stream):
            if packet.pts is None or packet.is_corrupt or packet.is_discard:
                continue
            reached = max(reached, (packet.pts + (packet.duration or 0)) * tick)
            if packet.dts is not None and packet.dts * tick >= end:
                break
            if start <= packet.pts * tick < end:
                times.append(packet.pts)
                require_at_most(path, len(times), MOST_STEPS, "or more frames in an episode")
        half_a_frame = 0.5 / float(stream.average_rate or 1)
        is_cut = reached + half_a_frame < min(end + half_a_frame, _stated_seconds(container, stream))
    return Clip(path, len(times), partial(_decoded, path, np.sort(times), start > 0), is_cut)


def _stated_seconds(container: InputContainer, stream: VideoStream) -> float:
    """Matroska states only the length of the whole file, in which the sound may last longer."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0.0


def _decoded(path: Path, times: Array, shares_file: bool, step: int) -> Iterator[Array]:
    with _opened(path) as (container, stream):
        packets = (each for each in container.demux(stream) if not each.is_corrupt)  # as the last of a cut file is
        frames = (frame for packet in packets for frame in packet.decode())
        if container.format.name == "avi" and stream.codec_context.has_b_frames:  # it stores no times to seek by
            wanted: Iterator[av.VideoFrame] = islice(frames, step, None)
        else:
            if step or shares_file:
                container.seek(int(times[step]), stream=stream)
            begun = dropwhile(lambda frame: frame.pts is not None and frame.pts < times[step], frames)
            wanted = takewhile(lambda frame: frame.pts is None or frame.pts <= times[-1], begun)
        for frame in wanted:
            if frame.is_corrupt:
                raise ValueError("a frame cannot be decoded")
            yield frame.to_ndarray(format="rgb24", threads=1)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    # Given a name in place of a file, FFmpeg would read `concat:` and the like in it as a protocol.
    with (
        flaws_of(path, av.FFmpegError),
        path.open("rb") as file,
        av.open(file, "r", options=DECODER, container_options=CONTAINER, metadata_errors="ignore") as container,
    ):
        if not container.streams.video or not (stream := container.streams.video[0]).codec_context:
            raise FlawError("unreadable", f"{path} holds no video in a known codec.")
        require_at_most(path, stream.width * stream.height, MOST_PIXELS, "pixels in a frame")
        stream.codec_context.options, stream.codec_context.thread_count = dict(DECODER), 1
        yield container, stream
