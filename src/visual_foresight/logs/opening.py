"""Which kind of dataset a path holds."""

from pathlib import Path

from visual_foresight.core.errors import FileError, needs_extra
from visual_foresight.core.files import StrPath
from visual_foresight.logs.dataset import EVERYTHING, Dataset, Selection
from visual_foresight.logs.file_names import IMAGES, VIDEOS, files_in
from visual_foresight.logs.recording import MANIFEST

OTHER_LOGS = (MANIFEST, "data/metadata.json", "main_data.hdf5")


def is_dataset(source: StrPath) -> bool:
    path = Path(source)
    if not path.is_dir():
        return path.suffix.lower() in VIDEOS
    if (path / "meta/info.json").exists():
        return True
    return not any((path / name).exists() for name in OTHER_LOGS) and bool(files_in(path, VIDEOS + IMAGES))


def open_dataset(source: StrPath, selection: Selection = EVERYTHING) -> Dataset:
    """Open a LeRobot dataset, a video, a folder of videos or a folder of images."""
    with needs_extra("video"):
        from visual_foresight.logs.lerobot import open_lerobot
        from visual_foresight.logs.plain import open_images, open_videos

    path = Path(source)
    if (path / "meta/info.json").exists():
        return open_lerobot(path, selection)
    videos, images = (files_in(path, VIDEOS), files_in(path, IMAGES)) if path.is_dir() else ([path], [])
    if videos and images:
        raise FileError(f"{path} holds both videos and images. Name one video, or give the images their own folder.")
    return open_images(path, images, selection) if images else open_videos(path, videos, selection)
