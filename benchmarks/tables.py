"""Fill the tables of the README and the docs from the stored results. With --check, only compare.

A page names a function of one of SOURCES in a comment, as in `<!-- table: headline -->`.
"""

import re
import sys
from pathlib import Path

import audit_tables
import card_tables
import interval_coverage
import other_policies
import paper_attacked
import robot_faults
import speed_tables
import study_results
import study_variants

ROOT = Path(__file__).parent.parent
SOURCES = (
    audit_tables,
    card_tables,
    interval_coverage,
    other_policies,
    speed_tables,
    study_results,
    study_variants,
    paper_attacked,
    robot_faults,
)


def main(check: bool) -> None:
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        text = page.read_text()
        filled = re.sub(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", _fill, text, flags=re.DOTALL)
        if filled != text:
            if check:
                raise SystemExit(f"{page.name} is out of date. Run python benchmarks/tables.py.")
            page.write_text(filled)


def _fill(match: re.Match[str]) -> str:
    (make,) = (getattr(source, match[2]) for source in SOURCES if hasattr(source, match[2]))
    return f"{match[1]}\n{make()}\n{match[3]}"


if __name__ == "__main__":
    main("--check" in sys.argv)
