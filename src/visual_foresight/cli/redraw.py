"""Reports again, from stored results."""

from pathlib import Path

from visual_foresight.core.errors import FileError
from visual_foresight.core.files import Header, StrPath, load_json, reading
from visual_foresight.evaluation.tasks import Store
from visual_foresight.report.audit import write_audit_report
from visual_foresight.report.study import write_study_report


def redraw(source: StrPath, out: StrPath | None = None, force: bool = False) -> Header:
    """Draw a report again from `source`: the folder of a study or an audit, or the JSON file in it.

    Only in the run's own folder, or with `force`, are other files of the same names replaced.
    """
    path = Path(source)
    if path.is_dir():
        found = [each for each in (path / "study.json", path / "audit.json") if each.is_file()]
        if not found:
            raise FileError(f"{path} holds neither study.json nor audit.json. Run its command to the end first.")
        path = found[0]
    stored, folder = load_json(path, "study", "audit"), Path(out or path.parent)
    overwrite = force or (folder.resolve() == path.parent.resolve() and Store(folder).is_begun())
    with reading(path):
        return (write_study_report if stored["format"] == "study" else write_audit_report)(stored, folder, overwrite)
