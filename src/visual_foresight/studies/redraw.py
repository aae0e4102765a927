"""Reports again, from stored results."""

from pathlib import Path

from visual_foresight.errors import FileError
from visual_foresight.files import Header, StrPath, load_json, reading
from visual_foresight.folders import write_unless_taken
from visual_foresight.report.audit import audit_page
from visual_foresight.report.study import write_study_report
from visual_foresight.studies.cells import Store


def redraw(source: StrPath, out: StrPath | None = None, force: bool = False) -> Header:
    """`source` is the folder of a study or an audit, or the JSON file in it.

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
        if stored["format"] == "study":
            return write_study_report(stored, folder, overwrite)
        write_unless_taken({folder / "audit.html": audit_page(stored)}, overwrite)
    return {"page": str(folder / "audit.html")}
