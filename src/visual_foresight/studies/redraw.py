"""Reports again, from stored results."""

from pathlib import Path

from visual_foresight.errors import FileError
from visual_foresight.files import Header, StrPath, load_json, reading, write_atomically
from visual_foresight.report.audit import audit_page
from visual_foresight.report.study import write_study_report


def redraw(source: StrPath, out: StrPath | None = None) -> Header:
    """`source` is the folder of a study or an audit, or the JSON file in it."""
    path = Path(source)
    if path.is_dir():
        found = [each for each in (path / "study.json", path / "audit.json") if each.is_file()]
        if not found:
            raise FileError(f"{path} holds neither study.json nor audit.json. Run its command to the end first.")
        path = found[0]
    stored, folder = load_json(path, "study", "audit"), Path(out or path.parent)
    with reading(path):
        if stored["format"] == "study":
            return write_study_report(stored, folder)
        write_atomically(folder / "audit.html", audit_page(stored))
    return {"page": str(folder / "audit.html")}
