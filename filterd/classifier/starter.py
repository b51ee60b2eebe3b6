"""The starter of each channel: a fitted table, and the model-written examples that go with it."""

import gzip

import msgspec
import numpy as np

from filterd.classifier import table
from filterd.classifier.passages import bar_for
from filterd.classifier.recipe import Recipe, starter_files
from filterd.classifier.table import DOUBT, USUAL_SCALE, Fitted, Scale
from filterd.message import Example


def load_starter(recipe: Recipe) -> Fitted:
    """The starter, or an empty table where the settings want none."""
    cells = np.zeros(recipe.size, np.int32)
    if not recipe.starter:
        doubt = np.array([-DOUBT * USUAL_SCALE.slope])
        cells[:1] = table.cells(doubt, np.ones(1, np.int32), np.zeros(1))
        return Fitted(cells, USUAL_SCALE, bar_for(np.zeros(0), np.zeros(0)))
    with np.load(starter_files(recipe.channel).table) as stored:
        cells[stored["gaps"].cumsum()] = np.ascontiguousarray(stored["bytes"].T).view("<i4")[:, 0]
        return Fitted(cells, Scale(*stored["scale"].tolist()), float(stored["bar"]))


def load_written(recipe: Recipe) -> list[Example]:
    if not recipe.starter:
        return []
    data = gzip.decompress(starter_files(recipe.channel).written.read_bytes())
    return msgspec.json.decode(data, type=list[Example])


def save_starter(recipe: Recipe, result: Fitted, written: list[Example]) -> None:
    files = starter_files(recipe.channel)
    terms = np.flatnonzero(result.cells)
    np.savez_compressed(
        files.table,
        gaps=np.diff(terms, prepend=0).astype(np.uint32),
        # All the cells' first bytes are stored together, and so on, which compresses far better.
        bytes=result.cells[terms].astype("<i4").view(np.uint8).reshape(-1, 4).T.copy(),
        scale=result.scale,
        bar=result.bar,
    )
    files.written.write_bytes(gzip.compress(msgspec.json.encode(written), mtime=0))
