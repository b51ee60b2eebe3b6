"""Single terms that give the label away: nearly all of one class has them, and nearly no others.

Such a term mostly tells how the examples were gathered, and a model that leans on it fails on live
traffic. The search is on a sample, so its time does not grow with the number of examples.
"""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

from filterd.message import LABELS, Document, Example, Label
from filterd.text.fold import HAN

NEARLY_ALL, NEARLY_NONE = 0.9, 0.01
MIN_EXAMPLES = 20
"""The search needs this many different examples of each class."""
SAMPLE = 2000
MOST_NAMED = 3

_PROBE = 100
_EDGE = 10_000
"""Characters read at each end of a long text, which is where banners and footers are."""
_SHOWN = 80
_WORD = re.compile(rf"[{HAN}]+|[^\W{HAN}]+")
# Chinese has no spaces, so any two characters in a row may be a word.
_HAN_PAIR = re.compile(f"(?=([{HAN}]{{2}}))")
_ADDRESS = re.compile(r"[^\s<>()]{1,64}@([^\s<>()]+)")


class Term(NamedTuple):
    kind: str
    """What sort of term it is, worded for the reader: "sender", "header", "line" and so on."""
    value: str


class Giveaway(NamedTuple):
    term: Term
    label: Label
    counts: dict[Label, int]
    totals: dict[Label, int]
    sampled: bool

    def __str__(self) -> str:
        kind, value = self.term
        shown = value[:_SHOWN] + "…" * (len(value) > _SHOWN)
        shares = " and ".join(
            f"{self.counts[label]:,} of {self.totals[label]:,} {label}"
            for label in sorted(LABELS, key=lambda label: label != self.label)
        )
        sample = " in a sample" if self.sampled else ""
        return f'the {kind} "{shown}" gives the label away: it is in {shares}{sample}'


def find(examples: Sequence[Example]) -> list[Giveaway]:
    """The clearest giveaways first. A term inside one that is already named is left out."""
    samples, sampled = _samples(examples)
    if min(map(len, samples.values())) < MIN_EXAMPLES:
        return []
    # Look at a few examples first, with loose limits. That nearly always ends the search.
    probes = {label: documents[:_PROBE] for label, documents in samples.items()}
    if not any(_separating(probes, 0.75, 0.08, sampled)):
        return []
    found = sorted(_separating(samples, NEARLY_ALL, NEARLY_NONE, sampled), key=_rank)
    named: list[Giveaway] = []
    for each in found:
        if not any(
            each.label == wider.label and each.term.value.lower() in wider.term.value.lower()
            for wider in named
        ):
            named.append(each)
        if len(named) == MOST_NAMED:
            break
    return named


def _samples(examples: Sequence[Example]) -> tuple[dict[Label, list[Document]], bool]:
    """Each class in a random order with no repeats, and whether that is less than all of them."""
    draw = random.Random(0)
    samples, sampled = {}, False
    for label in LABELS:
        documents = [example.document for example in examples if example.label == label]
        drawn = draw.sample(documents, min(len(documents), SAMPLE))
        samples[label] = list({document.identity(): document for document in drawn}.values())
        sampled |= len(samples[label]) < len(documents)
    return samples, sampled


def _separating(
    samples: dict[Label, list[Document]], least: float, most: float, sampled: bool
) -> Iterator[Giveaway]:
    totals = {label: len(documents) for label, documents in samples.items()}
    counts = {
        label: Counter(term for document in documents for term in set(_terms(document)))
        for label, documents in samples.items()
    }
    for label, other in permutations(LABELS, 2):
        for term, count in counts[label].items():
            if count >= least * totals[label] and counts[other][term] <= most * totals[other]:
                both = {each: counts[each][term] for each in LABELS}
                yield Giveaway(Term(*term), label, both, totals, sampled)


def _rank(found: Giveaway) -> tuple[float, int, Term]:
    share = found.counts[found.label] / found.totals[found.label]
    return -round(share, 1), -len(found.term.value), found.term


def _terms(document: Document) -> Iterator[tuple[str, str]]:
    if addresses := list(_ADDRESS.finditer(document.sender.lower())):
        yield "sender", addresses[-1][0]
        yield "sender's domain", addresses[-1][1]
    elif document.sender:
        yield "sender", document.sender
    yield from (("header", f"{name}: {value}") for name, value in document.headers)
    yield from (("subject word", word) for word in _words(document.subject))
    text = f"{document.text}\n{document.asides}"
    if len(text) > 2 * _EDGE:
        text = f"{text[:_EDGE]}\n{text[-_EDGE:]}"
    yield from (("word", word) for word in _words(text))
    yield from (("line", line) for line in map(str.strip, text.split("\n")) if line)


def _words(text: str) -> set[str]:
    return {*_WORD.findall(text.lower()), *_HAN_PAIR.findall(text)}
