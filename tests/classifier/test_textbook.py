"""The textbook preset against its formulas, worked out directly in exact fractions."""

import math
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from filterd.classifier.report import report
from filterd.classifier.train import fit
from filterd.config import ClassifierSettings
from filterd.message import LABELS, Document, Example
from filterd.policy.costs import USUAL, probability

NOW = 1e9
# In the order in which terms are numbered, which breaks ties. No two of them join into a word.
WORDS = ["啊", "嗯", "会议", "免费", "发票", "明天", "贷款"]
MESSAGES = st.lists(st.sampled_from(WORDS), max_size=6)
AGES = st.sampled_from([0, NOW - 31 * 86_400, NOW - 29 * 86_400, NOW])
ROWS = st.lists(st.tuples(MESSAGES, st.sampled_from(LABELS), AGES), min_size=2, max_size=14)


def entropy(rows):
    shares = [count / len(rows) for count in Counter(label for _, label, _ in rows).values()]
    return -sum(share * math.log2(share) for share in shares)


def gain(word, rows):
    sides = [row for row in rows if word in row[0]], [row for row in rows if word not in row[0]]
    return entropy(rows) - sum(len(side) / len(rows) * entropy(side) for side in sides)


def use(word, rows):
    occurrences = sum(words.count(word) for words, _, _ in rows)
    return Fraction(occurrences * sum(word in words for words, _, _ in rows), len(rows))


def selected(rows, settings):
    held_by = Counter(word for words, _, _ in rows for word in set(words))
    if settings.selection == "df":
        return [word for word in WORDS if held_by[word] >= settings.min_df]
    ranked = sorted(filter(held_by.get, WORDS), key=lambda word: -round(gain(word, rows), 12))
    new = [row for row in rows if row[2] > NOW - 30 * 86_400]
    old = [row for row in rows if row[2] <= NOW - 30 * 86_400]
    if settings.selection == "stable" and new and old:
        uses = {word: sorted((use(word, new), use(word, old))) for word in ranked}
        pool = [word for word in ranked if uses[word][0]]
        pool = pool[: math.ceil(settings.alpha * settings.top_terms)]
        ranked = sorted(pool, key=lambda word: uses[word][1] / uses[word][0])
    return ranked[: settings.top_terms]


def evidence(rows, settings):
    """p(t|spam) / p(t|ham) for each term that counts."""
    kept, chances = selected(rows, settings), {}
    for label in LABELS:
        counts = Counter(word for words, its, _ in rows if its == label for word in words)
        total = len(kept) + sum(counts[word] for word in kept)
        chances[label] = {word: Fraction(1 + counts[word], total) for word in kept}
    b, d = Fraction(str(settings.b)), Fraction(str(settings.d))
    ratios = {word: chances["spam"][word] / chances["ham"][word] for word in kept}
    return {word: r for word, r in ratios.items() if r < 1 or 1 / r < (1 - b) / (d - b)}


@given(
    ROWS,
    MESSAGES,
    st.builds(
        ClassifierSettings,
        preset=st.just("textbook"),
        selection=st.sampled_from(["df", "ig", "stable"]),
        min_df=st.integers(1, 3),
        top_terms=st.integers(1, 6),
        alpha=st.sampled_from([1, 1.5, 3]),
        b=st.sampled_from([0, 0.5, 0.9]),
        d=st.sampled_from([1.01, 1.5, 3]),
        new_days=st.just(30),
    ),
)
def test_the_posterior_is_that_of_the_formulas(rows, message, settings):
    sizes = Counter(label for _, label, _ in rows)
    assume(len(sizes) == 2)
    examples = [Example(Document(", x".join(words)), *rest) for words, *rest in rows]
    model = fit("sms", settings, examples, now=NOW)
    ratios = evidence(rows, settings)
    odds = Fraction(sizes["spam"], sizes["ham"]) * math.prod(ratios.get(w, 1) for w in message)
    if not ratios.keys() & message:
        odds = min(odds, 1)
    document = Document("".join(message))
    assert probability(model.assess(document).score) == pytest.approx(float(odds / (1 + odds)))
    shown = {each.term: each.weight for each in model.explain(document)}
    shares = {w: message.count(w) * math.log(ratios[w]) for w in ratios.keys() & message}
    assert shown == pytest.approx(shares, abs=1e-3)
    assert report("sms", settings, examples, model, now=NOW).kept == len(selected(rows, settings))


@pytest.mark.parametrize(
    ("chance", "action"), [(0.899, "pass"), (0.901, "tag"), (0.989, "tag"), (0.991, "quarantine")]
)
def test_each_action_starts_at_its_theta(chance, action):
    assert USUAL.action(math.log(chance / (1 - chance))) == action
