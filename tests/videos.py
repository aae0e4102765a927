"""Episodes of `Arm`, written as videos, images and LeRobot datasets."""

import io
import json
from dataclasses import dataclass
from functools import cache

import av
import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

import visual_foresight as vf

FPS = 20
TOP, WRIST = "observation.images.top", "observation.images.wrist"
# Short groups of frames, with B-frames in H.264, so that an episode may start anywhere in one.
CODECS = {
    "h264": ("libx264", {"qp": "6", "g": "7", "preset": "veryfast", "threads": "1"}),
    "av1": ("libsvtav1", {"crf": "15", "g": "2", "preset": "12", "svtav1-params": "lp=1"}),
    "mjpeg": ("mjpeg", {"qmax": "2", "strict": "unofficial"}),
}


@dataclass
class Played:
    cameras: dict[str, np.ndarray]  # (steps, height, width, 3)
    columns: dict[str, np.ndarray]

    def __len__(self):
        return len(next(iter(self.columns.values())))

    @property
    def frames(self):
        return self.cameras[TOP]

    @property
    def actions(self):
        return self.columns["action"]


@cache
def _played(seed, steps):
    env, rng, seen, actions = vf.make_env("Arm"), np.random.default_rng(seed), [], []
    obs, _ = env.reset(seed=seed)
    for step in range(steps):
        seen.append(obs)
        actions.append(np.float32([np.cos(seed + step / 9), -0.6]) + rng.uniform(-0.1, 0.1, 2).astype(np.float32))
        obs, _, terminated, truncated, _ = env.step(actions[-1].clip(-1, 1))
        obs = env.reset()[0] if terminated or truncated else obs
    return *(np.stack([each[name] for each in seen]) for name in ("camera", "joints")), np.clip(actions, -1, 1)


def arm(seed, steps=12, wrist=False):
    """The wrist camera is a smaller crop."""
    frames, joints, actions = _played(seed, steps)
    cameras = {TOP: frames} | ({WRIST: frames[:, 16:80, 8:88]} if wrist else {})
    return Played(cameras, {"action": actions, "observation.joints": joints})


def write_video(path, frames, codec="h264", **container_options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=container_options) as container:
        stream = container.add_stream(CODECS[codec][0], FPS, dict(CODECS[codec][1]))
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], "yuv420p"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")))
        container.mux(stream.encode())
    return path


def write_table(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    listed = {name: rows.tolist() if isinstance(rows, np.ndarray) else rows for name, rows in columns.items()}
    parquet.write_table(pa.table(listed), path, **options)
    return path


def write_v2(folder, episodes, codec="h264", **info):
    """`episodes` maps each index to its play. With no `codec`, the images go into the tables."""
    paths = {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    }
    _write_info(folder, episodes, codec, {"codebase_version": "v2.1", "chunks_size": 2, **paths, **info})
    lines = [json.dumps({"episode_index": index, "length": len(each)}) for index, each in episodes.items()]
    (folder / "meta/episodes.jsonl").write_text("\n".join(lines) + "\n")
    for index, each in episodes.items():
        write_table(v2_table(folder, index), _rows({index: each}, codec))
        for name, frames in each.cameras.items() if codec else ():
            write_video(v2_video(folder, index, name), frames, codec)
    return folder


def v2_table(folder, index):
    return folder / f"data/chunk-{index // 2:03}/episode_{index:06}.parquet"


def v2_video(folder, index, camera=TOP):
    return folder / f"videos/chunk-{index // 2:03}/{camera}/episode_{index:06}.mp4"


def write_v3(folder, episodes, codec="h264", **info):
    """A table holds three episodes and a video two, since LeRobot starts a new file of each kind by its size."""
    paths = {
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    }
    _write_info(folder, episodes, codec, {"codebase_version": "v3.0", **paths, **info})
    indices = list(episodes)
    listed = {index: {"episode_index": index, "length": len(each)} for index, each in episodes.items()}
    for file, first in enumerate(range(0, len(indices), 3)):
        shared = {index: episodes[index] for index in indices[first : first + 3]}
        write_table(folder / f"data/chunk-000/file-{file:03}.parquet", _rows(shared, codec), row_group_size=10)
        for index in shared:
            listed[index] |= {"data/chunk_index": 0, "data/file_index": file}
    for name in episodes[indices[0]].cameras if codec else ():
        for file, first in enumerate(range(0, len(indices), 2)):
            frames = []
            for index in indices[first : first + 2]:
                place = {"chunk_index": 0, "file_index": file, "from_timestamp": len(frames) / FPS}
                frames += list(episodes[index].cameras[name])
                place["to_timestamp"] = len(frames) / FPS
                listed[index] |= {f"videos/{name}/{key}": value for key, value in place.items()}
            write_video(v3_video(folder, file, name), frames, codec, movflags="faststart")
    columns = {key: [row[key] for row in listed.values()] for key in listed[indices[0]]}
    write_table(folder / "meta/episodes/chunk-000/file-000.parquet", columns)
    return folder


def v3_video(folder, file, camera=TOP):
    return folder / f"videos/{camera}/chunk-000/file-{file:03}.mp4"


def _write_info(folder, episodes, codec, info):
    first = next(iter(episodes.values()))
    features = {name: {"dtype": "float32", "shape": rows.shape[1:]} for name, rows in first.columns.items()}
    for name, frames in first.cameras.items():
        features[name] = {"dtype": "video" if codec else "image", "shape": frames.shape[1:]}
    (folder / "meta").mkdir(parents=True)
    whole = {"fps": FPS, "total_episodes": len(episodes), "features": features} | info
    (folder / "meta/info.json").write_text(json.dumps(whole))


def _rows(episodes, codec):
    rows = {}
    for index, each in episodes.items():
        images = {} if codec else {name: list(map(_cell, frames)) for name, frames in each.cameras.items()}
        own = {name: values.tolist() for name, values in each.columns.items()}
        for name, values in (own | images | {"episode_index": [index] * len(each)}).items():
            rows.setdefault(name, []).extend(values)
    return rows


def _cell(frame):
    Image.fromarray(frame).save(buffer := io.BytesIO(), "PNG")
    return {"bytes": buffer.getvalue(), "path": "frame.png"}


def steps_shown(frames, originals):
    """Which of the `originals` each frame is nearest to."""
    return [int(np.square(originals - frame.astype(np.float32)).sum((1, 2, 3)).argmin()) for frame in frames]
