"""What a page says about the last action. It travels in the URL, so it has only counts and ids."""

from collections import Counter

from msgspec import Struct, structs

from filterd.review.choices import Report
from filterd.review.lessons import Undone
from filterd.store.filters import Words


class Flash(Struct, frozen=True):
    undo: Words = ""
    """The events that can be undone, with a space between them."""
    progress: Words = ""
    """The release that is being sent."""
    approved: int = 0
    cancelled: int = 0
    late: int = 0
    released: int = 0
    queued: int = 0
    failed: int = 0
    deleted: int = 0
    dismissed: int = 0
    absent: int = 0
    ham: int = 0
    spam: int = 0
    untaught: int = 0
    restored: int = 0
    gone: int = 0
    reported: int = 0
    unreported: int = 0
    passwords: int = 0
    rules_undone: int = 0
    added: int = 0
    known: int = 0
    removed: int = 0

    def __bool__(self) -> bool:
        return any(structs.astuple(self))


def of_decision(action: str, report: Report) -> dict[str, object]:
    fates: Counter[str] = Counter(result.fate for result in report.results)
    partly = sum(bool(result.released) for result in report.results)
    fates["late" if action == "cancel" else "released"] += partly
    fates["reported"] = report.reported
    undoable = report.taught or any(map(fates.get, ("reported", "deleted", "dismissed", "queued")))
    label = "spam" if action == "spam" else "ham"
    events = {"undo": undoable and report.event, "progress": fates["queued"] and report.event}
    return {**fates, label: report.taught, **events}


def of_undoing(undone: Undone) -> dict[str, object]:
    return {
        "untaught": undone.examples,
        "restored": undone.restored,
        "gone": undone.gone,
        "unreported": undone.reports,
        "rules_undone": undone.rules,
    }
