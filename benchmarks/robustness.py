"""How the classifier stands up to what cross-validation does not show. Prints Markdown.

    python -m benchmarks.robustness CORPORA [TABLE]...

docs/robustness.md shows the main tables. Everything is seeded, and at the default costs.
"""

import json
import random
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from email.message import EmailMessage
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks.corpora import TWO_CLASS, channel_of, load
from benchmarks.disguises import DISGUISES, disguised, padded, variant
from filterd.classifier.model import DefaultModel, Model, initial_model
from filterd.classifier.recipe import Recipe
from filterd.classifier.table import Fitted, Floats
from filterd.classifier.train import fit
from filterd.config import ChannelSettings, ClassifierSettings
from filterd.learning.evaluate.measures import Curve
from filterd.learning.evaluate.trials import scores_of
from filterd.learning.sources.mailstore import mails
from filterd.message import CHANNELS, Channel, Document, Example
from filterd.policy.costs import threshold
from filterd.text.mail.document import read_mail
from scripts import build_starters

COSTS = ChannelSettings()
TAG, HOLD = threshold(COSTS.tag_cost), threshold(COSTS.quarantine_cost)
WITH_STARTER, NO_STARTER = ClassifierSettings(), ClassifierSettings(starter=False)
GREETINGS: tuple[str, ...] = (
    "您好",
    "你好",
    "在吗",
    "好的",
    "收到",
    "谢谢",
    "嗯",
    "早上好",
    "ok",
    "Hi",
    "Thanks",
    "?",
)
GREETINGS += ("您好，在吗？", "新年快乐！", "谢谢您的支持")
CODE = re.compile("[验驗][证證][码碼]|校验码|动态密?码|登[录錄入]|code|sign.in", re.IGNORECASE)
NOW = 2e9

Table = Iterator[Sequence[object]]
read_corpus = cache(build_starters.read_corpus)


class Split(NamedTuple):
    """Three quarters of a corpus to learn from, and the rest, by class, to test on."""

    channel: Channel
    train: list[Example]
    ham: list[Document]
    spam: list[Document]

    @classmethod
    def of(cls, channel: Channel, examples: Sequence[Example]) -> "Split":
        cut = len(examples) // 4
        ham, spam = ([e.document for e in examples[:cut] if e.label == x] for x in ("ham", "spam"))
        return cls(channel, list(examples[cut:]), ham, spam)

    def some(self, hams: int, spams: int) -> list[Example]:
        ham = [example for example in self.train if example.label == "ham"]
        return ham[:hams] + [example for example in self.train if example.label == "spam"][:spams]

    def figures(self, model: Model) -> list[str]:
        ham, spam = scores_of(model, self.ham), scores_of(model, self.spam)
        both = len(ham) and len(spam)
        labels = np.arange(len(ham) + len(spam)) >= len(ham)
        error = f"{100 * Curve.of(np.append(ham, spam), labels).area_above():.3g}" if both else ""
        return [error, over(ham, TAG), over(ham, HOLD), over(spam, TAG)]


FIGURES = ("1-AUC, %", "ham tagged or held, %", "ham held, %", "spam caught, %")


def over(scores: Floats, bar: float) -> str:
    return f"{100 * np.mean(scores > bar):.3g}" if len(scores) else ""


def split(folder: Path, name: str) -> Split:
    return Split.of(channel_of(name), read_corpus(folder, name))


@cache
def site_model(folder: Path, name: str) -> Model:
    return fit(channel_of(name), NO_STARTER, split(folder, name).train, now=NOW)


@cache
def starter_without(folder: Path, name: str) -> tuple[Fitted, Split]:
    """A starter that has seen neither the corpus nor a quarter of the written examples."""
    channel = channel_of(name)
    written = Split.of(channel, build_starters.read_written(channel))
    others = {each: read_corpus(folder, each) for each in build_starters.MIX[channel]}
    del others[name]
    return build_starters.build(channel, written.train, others), written


def fit_on_starter(folder: Path, name: str, examples: Sequence[Example]) -> Model:
    result, written = starter_without(folder, name)
    if not examples:
        return DefaultModel.of(Recipe.of(written.channel, WITH_STARTER), result)
    with (
        mock.patch("filterd.classifier.train.load_starter", return_value=result),
        mock.patch("filterd.classifier.train.load_written", return_value=written.train),
    ):
        return fit(written.channel, WITH_STARTER, examples, now=NOW)


def lopsided(folder: Path) -> Table:
    yield "corpus", "ham taught", "spam taught", *FIGURES, "greetings tagged"
    for name in TWO_CLASS:
        data = split(folder, name)
        for sizes in (200, 5000), (5000, 200), (50, 2000):
            examples = data.some(*sizes)
            model = fit(data.channel, NO_STARTER, examples, now=NOW)
            hams = sum(example.label == "ham" for example in examples)
            greetings = sum(scores_of(model, [Document(text)])[0] > TAG for text in GREETINGS)
            yield name, hams, len(examples) - hams, *data.figures(model), greetings


def disguises(folder: Path) -> Table:
    yield "share of the plain catch, %", *TWO_CLASS
    for title, disguise in DISGUISES.items():
        row = []
        for name in TWO_CLASS:
            model, spam, rng = site_model(folder, name), split(folder, name).spam, random.Random(0)
            hidden = scores_of(model, [disguised(each, disguise, rng) for each in spam])
            row.append(f"{100 * np.sum(hidden > TAG) / np.sum(scores_of(model, spam) > TAG):.1f}")
        yield title, *row


def padding(folder: Path) -> Table:
    yield "corpus", "scored", "ham tagged, %", "plain spam, %", "1 ham each side, %", "3 each, %"
    for name in TWO_CLASS:
        model, data, rng = site_model(folder, name), split(folder, name), random.Random(0)
        assert isinstance(model, DefaultModel)
        pads = [[padded(each, data.ham, count, rng) for each in data.spam] for count in (1, 3)]
        sets = [data.ham, data.spam, *pads]
        wholes = (np.array([model.assess(one).score for one in each]) for each in sets)
        yield name, "as a whole only", *(over(scores, TAG) for scores in wholes)
        yield name, "as filterd does", *(over(scores_of(model, each), TAG) for each in sets)


def campaigns(folder: Path) -> Table:
    yield (
        "taught one",
        "site's examples",
        "mistakes tried",
        *(f"variants right {when}, %" for when in ("before", "at once", "after the refit")),
        "other verdicts made wrong, %",
    )
    for name in "sms-zh", "mail-zh":
        data = split(folder, name)
        for label, size in ("spam", 0), ("spam", 500), ("ham", 0), ("ham", 500):
            site = data.some(size, size)
            model, rng, sign = fit_on_starter(folder, name, site), random.Random(0), 1
            same, other = data.spam, data.ham
            if label == "ham":
                same, other, sign = other, same, -1
            missed = [each for each in same if sign * (scores_of(model, [each])[0] - TAG) < 0][:20]
            right, harm = [], []
            for document in missed:
                lesson = Example(document, "spam" if sign > 0 else "ham", NOW)
                like = [variant(document, rng) for _ in range(5)]
                live = model.corrected([lesson])
                refitted = fit_on_starter(folder, name, [*site, lesson])
                right.append([sign * (scores_of(m, like) - TAG) for m in (model, live, refitted)])
                before, after = (sign * (scores_of(m, other) - TAG) > 0 for m in (model, live))
                harm.append(np.mean(after & ~before))
            shares = (
                (over(np.array(right)[:, when].ravel(), 0) for when in range(3)) if right else ""
            )
            harmed = f"{100 * np.mean(harm):.2f}" if harm else ""
            yield f"{name} {label}", len(site), len(missed), *(shares or [""] * 3), harmed


def left_out(folder: Path) -> Table:
    yield "corpus left out", *FIGURES, *(f"written: {title}" for title in FIGURES[1::2])
    for channel in CHANNELS:
        for name in build_starters.MIX[channel]:
            model, written = fit_on_starter(folder, name, []), starter_without(folder, name)[1]
            yield name, *split(folder, name).figures(model), *written.figures(model)[1::2]


def growing(folder: Path) -> Table:
    yield "corpus", "ham, spam taught", "starter", *FIGURES, "written ham tagged, %"
    for name in "sms-zh", "short-zh", "mail-zh", "mail-en":
        data, written = split(folder, name), starter_without(folder, name)[1]
        for sizes in (0, 0), (5, 5), (0, 500), (200, 200), (20_000, 5000):
            examples = data.some(*sizes)
            hams = sum(example.label == "ham" for example in examples)
            models = {"on": fit_on_starter(folder, name, examples)}
            if min(sizes) >= 200:
                models["off"] = fit(data.channel, NO_STARTER, examples, now=NOW)
            for state, model in models.items():
                taught = f"{hams}, {len(examples) - hams}"
                yield name, taught, state, *data.figures(model), written.figures(model)[1]


def first_day(folder: Path) -> Table:
    """In every 200, the reviewer labels up to 25 that were flagged, and the rest of 50 passed."""
    yield "corpus left out", "ham", "ham held", "ham tagged", "spam", "spam missed"
    for name in TWO_CLASS:
        stream, rng = read_corpus(folder, name)[:2000], random.Random(0)
        site: list[Example] = []
        ham: list[float] = []
        spam: list[float] = []
        for start in range(0, len(stream), 200):
            batch = stream[start : start + 200]
            scores = scores_of(fit_on_starter(folder, name, site), [e.document for e in batch])
            for example, score in zip(batch, scores, strict=True):
                (spam if example.label == "spam" else ham).append(score)
            order = rng.sample(range(len(batch)), len(batch))
            flagged = [place for place in order if scores[place] > TAG][:25]
            passed = [place for place in order if scores[place] <= TAG]
            site += [Example(batch[n].document, batch[n].label, NOW) for n in flagged + passed][:50]
        held, tagged = sum(s > HOLD for s in ham), sum(TAG < s <= HOLD for s in ham)
        yield name, len(ham), held, tagged, len(spam), sum(s <= TAG for s in spam)


def drift(folder: Path) -> Table:
    data, sizes = split(folder, "sms-zh"), (500, 2000, 8000)
    new = [Example(each.document, each.label, NOW) for each in data.train[:400]]
    examples = [*read_corpus(folder, "short-zh")[:20_000], *new]
    yield "1-AUC, %", "df", *(f"{name}, K = {size}" for size in sizes for name in ("ig", "stable"))
    for preset in "textbook", "default":
        choices = [("df", None), *((name, size) for size in sizes for name in ("ig", "stable"))]
        settings = (
            ClassifierSettings(preset=preset, starter=False, selection=name, top_terms=size)  # type: ignore[arg-type]
            for name, size in choices
        )
        yield preset, *(data.figures(fit("sms", each, examples, now=NOW))[0] for each in settings)


def fresh(folder: Path) -> Table:
    yield (
        "set",
        "ham",
        "ham tagged",
        "codes among those",
        "ham over the hold threshold",
        "spam",
        "spam caught",
    )
    lines = (folder / "today-mail.jsonl").read_text("utf-8").splitlines()
    mails = [_as_delivered(json.loads(line)) for line in lines]
    sets: dict[Channel, list[Example]] = {"sms": read_corpus(folder, "today-sms"), "mail": mails}
    for channel, examples in sets.items():
        scores = scores_of(
            initial_model(channel, WITH_STARTER), [each.document for each in examples]
        )
        is_spam = np.array([each.label == "spam" for each in examples])
        ham, spam = scores[~is_spam], scores[is_spam]
        codes = np.array([bool(CODE.search(each.document.text)) for each in examples])[~is_spam]
        flagged = sum(ham > TAG), f"{sum(ham[codes] > TAG)} of {sum(codes)}", sum(ham > HOLD)
        yield f"today-{channel}", len(ham), *flagged, len(spam), sum(spam > TAG)


def _as_delivered(row: dict[str, str]) -> Example:
    mail = EmailMessage()
    mail["From"], mail["Subject"] = row["from"], row["subject"]
    mail.set_content(row["body"], "html" if row["html"] else "plain")
    return Example(read_mail(mail.as_bytes()), "spam" if row["label"] == "spam" else "ham")


def unfamiliar(folder: Path) -> Table:
    yield "site taught", "ham", "messages", "tagged or held, %", "held"
    real = {
        name: [read_mail(raw) for _, raw in mails(str(folder / f"{name}-ham.mbox.gz"), 2**30)]
        for name in ("notices", "bounces")
    }
    for taught in (), ("mail-zh",), ("mail-zh", "mail-en"):
        examples = [each.example() for name in taught for each in load(folder, name)]
        model = fit("mail", WITH_STARTER, examples, now=NOW)
        for name, documents in real.items():
            scores = scores_of(model, documents)
            site = " and ".join(taught) or "nothing"
            yield site, name, len(scores), over(scores, TAG), sum(scores > HOLD)
    for name in "sms-zh", "short-zh":
        scores = scores_of(taught_whole(folder, name), starter_without(folder, name)[1].ham)
        yield name, "written SMS", len(scores), over(scores, TAG), sum(scores > HOLD)


@cache
def taught_whole(folder: Path, name: str) -> Model:
    return fit_on_starter(folder, name, split(folder, name).train)


def fraud(folder: Path) -> Table:
    yield "corpus", "written spam caught by the starter, %", "once the corpus is taught, %"
    for name in TWO_CLASS:
        spam = starter_without(folder, name)[1].spam
        models = fit_on_starter(folder, name, []), taught_whole(folder, name)
        yield name, *(over(scores_of(model, spam), TAG) for model in models)


def speed(folder: Path) -> Table:
    yield "CPU µs a message", "score", "explain", "count and fit"
    for name in TWO_CLASS:
        data, model = split(folder, name), site_model(folder, name)
        documents = [each.document for each in read_corpus(folder, name)[: len(data.train) // 3]]
        model.explain(documents[0])
        yield (
            name,
            _each(lambda: [model.assess(each, TAG) for each in documents], documents),  # noqa: B023
            _each(lambda: list(map(model.explain, documents)), documents),  # noqa: B023
            _each(lambda: fit(data.channel, WITH_STARTER, data.train, now=NOW), data.train),  # noqa: B023
        )


def _each(work: Callable[[], object], messages: Sequence[object]) -> int:
    start = time.process_time()
    work()
    return round((time.process_time() - start) / len(messages) * 1e6)


TABLES = {
    table.__name__: table
    for table in (
        *(fresh, unfamiliar, fraud, lopsided, disguises, padding),
        *(campaigns, left_out, first_day, growing, drift, speed),
    )
}


def main(folder: Path, names: Sequence[str]) -> None:
    for name in names or TABLES:
        print(f"\n## {name}\n")
        for number, row in enumerate(TABLES[name](folder)):
            print("|", " | ".join(map(str, row)), "|", flush=True)
            if number == 0:
                print("|---" + "|--:" * (len(row) - 1) + "|")


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(TABLES):
        sys.exit(f"usage: python -m benchmarks.robustness CORPORA [{' | '.join(TABLES)}]...")
    main(Path(sys.argv[1]), sys.argv[2:])
