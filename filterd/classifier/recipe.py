"""A channel's classifier settings with the preset's own values filled in, and its terms."""

from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from filterd.classifier.scanner import scanner
from filterd.classifier.terms import SCHEMES, Scheme, Terms
from filterd.config import DAY, ClassifierSettings
from filterd.message import Channel, Document
from filterd.text.domains import SUFFIX_LIST
from filterd.text.fold import DATA
from filterd.text.words import WordList, with_built_in, word_list

METHOD = 10
"""Raise this with any change to the terms, the fit or the layout of a model."""

_TABLES = ("fold.npz", "alikes.npz", "words.txt", "disguised.txt")
_PRESETS = {
    "default": {"min_df": 2, "top_terms": 100_000, "b": 0.2, "d": 1.2, "smoothing": 0.25},
    "textbook": {"min_df": 2, "top_terms": 2_000, "b": 0.5, "d": 1.5, "smoothing": 1},
}


class Recipe(Struct, frozen=True, kw_only=True):
    channel: Channel
    preset: Literal["default", "textbook"]
    starter: bool
    own_words: WordList | None = None
    """The operator's word list as it was read, so a later edit cannot renumber a live model."""
    selection: Literal["df", "ig", "stable"] = "df"
    min_df: int
    top_terms: int
    alpha: float = 2
    b: float
    d: float
    new_days: float
    smoothing: float

    @classmethod
    def of(cls, channel: Channel, settings: ClassifierSettings) -> "Recipe":
        given = {k: v for k, v in msgspec.structs.asdict(settings).items() if v is not None}
        given["starter"] = settings.starter and settings.preset == "default"
        recipe = msgspec.convert({**_PRESETS[settings.preset], **given, "channel": channel}, cls)
        own_words = word_list(settings.dictionary) if settings.dictionary else None
        if own_words and not recipe.textbook:
            own_words = with_built_in(own_words)
        return msgspec.structs.replace(recipe, own_words=own_words)

    @property
    def textbook(self) -> bool:
        return self.preset == "textbook"

    @property
    def phi(self) -> float:
        return (1 - self.b) / (self.d - self.b)

    @property
    def words(self) -> WordList:
        return self.own_words or word_list(None)

    @property
    def scheme(self) -> Scheme:
        return SCHEMES[self.channel]

    @property
    def size(self) -> int:
        """How many different terms there can be."""
        return len(self.words) if self.textbook else self.scheme.size

    @property
    def fingerprint(self) -> str:
        words = self.own_words.digest if self.own_words else ""
        starter = list(map(_file_digest, starter_files(self.channel))) if self.starter else []
        settings = msgspec.structs.replace(self, own_words=None)
        tables = [_file_digest(file) for file in (SUFFIX_LIST, *map(DATA.joinpath, _TABLES))]
        facts = (METHOD, tables, starter, words, settings)
        return blake2b(msgspec.json.encode(facts), digest_size=16).hexdigest()

    def old_until(self, now: float) -> float:
        """For the `stable` selection, examples taught after this time are new."""
        return max(now - self.new_days * DAY, 0)

    def terms(self, document: Document) -> Terms:
        """The textbook preset lists a term each time that it occurs, and the default only once."""
        if self.textbook:
            return np.array(
                self.words.segment(document.subject + document.text + document.asides), np.int32
            )
        return scanner().terms(document, self.scheme, self.words.trie)


class StarterFiles(NamedTuple):
    table: Path
    written: Path


def starter_files(channel: Channel) -> StarterFiles:
    return StarterFiles(DATA / f"starter-{channel}.npz", DATA / f"written-{channel}.json.gz")


@cache
def _file_digest(path: Path) -> str:
    return blake2b(path.read_bytes(), digest_size=16).hexdigest()
