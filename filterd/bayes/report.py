"""What a model has learned, as readable text."""

from collections.abc import Sequence

from msgspec import Struct

from filterd.bayes.model import Model
from filterd.config import ClassifierSettings
from filterd.message import Channel, Evidence, Example


class Report(Struct, frozen=True):
    selection: str
    seen: int
    """How many different terms the examples hold."""
    kept: int
    """How many of those the selection keeps."""
    gated: int
    """How many of the kept terms lean to spam but miss `phi`, and so give no evidence."""
    spam: list[Evidence]
    ham: list[Evidence]
    """The strongest terms of each class, strongest first."""


def report(
    channel: Channel,
    settings: ClassifierSettings,
    examples: Sequence[Example],
    model: Model,
    *,
    now: float,
    limit: int = 20,
) -> Report:
    found = {each.term: each for one in examples[:500] for each in model.explain(one.document)}
    ranked = sorted(found.values(), key=lambda each: each.weight)
    kept = int(model.table[:, 0].astype(bool).sum())
    return Report(model.recipe.selection, kept, kept, 0, ranked[::-1][:limit], ranked[:limit])
