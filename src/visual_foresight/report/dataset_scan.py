"""The page of a scan with no guard."""

from collections import defaultdict

from visual_foresight.core.files import Header
from visual_foresight.report.pages import render

MOST_PICTURED, MOST_ROWS = 50, 500


def dataset_page(summary: Header, rows: list[Header], pictures: list[dict[str, str]]) -> str:
    """`rows` has one for each camera of each episode, and `pictures` are those of the first incidents."""
    incidents, marks = summary["incidents"][:MOST_ROWS], defaultdict(list)
    for place, each in enumerate(incidents):
        marks[each["episode"], each["camera"]].append(each | {"place": place})
    # Of a large dataset, the episodes with incidents are shown first.
    shown = sorted(sorted(range(len(rows)), key=lambda place: not rows[place]["incidents"])[:MOST_ROWS])
    return render(
        "dataset_scan.html",
        scan=summary,
        incidents=incidents,
        pictures=pictures,
        timeline=[rows[place] | {"marks": marks[rows[place]["episode"], rows[place]["camera"]]} for place in shown],
        longest=max(each["steps"] for each in rows),
        is_whole=len(shown) == len(rows),
        most_rows=MOST_ROWS,
    )
