"""filterd beside its peers, by 5-fold cross-validation on the same folds. Prints Markdown.

    python -m benchmarks.accuracy CORPORA [--cache DIR] [--corpus NAME]... [--filter NAME]...

The starter is off, since it has seen these corpora, and no filter gets the trace headers.
"""

import hashlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from benchmarks import corpora, peers
from benchmarks.corpora import Sample
from filterd.classifier.train import fit
from filterd.config import ChannelSettings, ClassifierSettings
from filterd.learning.evaluate import measures
from filterd.learning.evaluate.measures import Curve, Flags, Scores
from filterd.learning.evaluate.trials import folds, scores_of
from filterd.message import Channel

FOLDS = 5
BEST_RATIO = 0.1
"""No corpus counts for more than this, so that one near-perfect result cannot carry the mean."""

Filter = Callable[[Channel, Sequence[Sample], Sequence[Sample]], Sequence[float] | Scores]


def _filterd(
    settings: ClassifierSettings, channel: Channel, train: Sequence[Sample], test: Sequence[Sample]
) -> Scores:
    model = fit(channel, settings, [each.example() for each in train], now=time.time())
    return scores_of(model, [each.example().document for each in test])


def _svm(_: Channel, train: Sequence[Sample], test: Sequence[Sample]) -> list[float]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    def texts(samples: Sequence[Sample]) -> list[str]:
        documents = (each.example().document for each in samples)
        return [f"{each.sender}\n{each.subject}\n{each.text}".strip() for each in documents]

    terms = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), min_df=2, sublinear_tf=True)
    svm = make_pipeline(terms, LinearSVC(random_state=0))
    svm.fit(texts(train), [each.label == "spam" for each in train])
    return list(svm.decision_function(texts(test)))


def _program(
    kind: type[peers.Peer], _: Channel, train: Sequence[Sample], test: Sequence[Sample]
) -> list[float]:
    with kind() as peer:
        peer.learn(train)
        return peer.scores(test)


OURS: dict[str, Filter] = {
    "filterd": partial(_filterd, ClassifierSettings(starter=False, min_examples=0)),
    "textbook": partial(_filterd, ClassifierSettings(preset="textbook", min_examples=0)),
}
PEERS: dict[str, Filter] = {
    "SVM": _svm,
    "rspamd": partial(_program, peers.Rspamd),
    "bogofilter": partial(_program, peers.Bogofilter),
    "SpamAssassin": partial(_program, peers.SpamAssassin),
}
FILTERS = OURS | PEERS


class Result(NamedTuple):
    is_spam: Flags
    scores: dict[str, Scores]
    """By filter. NaN where a fold was not run."""

    def curve(self, name: str, like: str = "") -> Curve:
        """On the folds that the filter `like` was run on."""
        run = ~np.isnan(self.scores[like or name])
        return Curve.of(self.scores[name][run], self.is_spam[run])

    def ratio(self) -> tuple[float, str]:
        """filterd's 1-AUC over that of the peer which does best against it on the same folds."""

        def against(peer: str) -> float:
            ours, theirs = self.curve("filterd", peer).area_above(), self.curve(peer).area_above()
            return ours / theirs if theirs else math.inf if ours else 1

        return max((against(peer), peer) for peer in PEERS if peer in self.scores)


def measure(folder: Path, corpus: str, names: Sequence[str], cache: Path | None) -> Result:
    samples, channel = corpora.load(folder, corpus, trace=False), corpora.channel_of(corpus)
    is_spam = np.array([sample.label == "spam" for sample in samples])
    fold_of = folds(is_spam, FOLDS)
    digest = hashlib.sha256(fold_of.tobytes() + repr(samples).encode()).hexdigest()[:12]
    result = Result(is_spam, {})
    for name in names:
        scores = np.full(len(samples), np.nan)
        # SpamAssassin is slow, and made for mail alone.
        for fold in range(FOLDS if name != "SpamAssassin" else channel == "mail"):
            kept = cache / f"{corpus}-{digest}-{name}-{fold}.npy" if cache else None
            if kept and kept.exists():
                scores[fold_of == fold] = np.load(kept)
            else:
                print(f"{corpus}: {name}, fold {fold + 1}", file=sys.stderr)
                train = [samples[at] for at in np.flatnonzero(fold_of != fold)]
                test = [samples[at] for at in np.flatnonzero(fold_of == fold)]
                scores[fold_of == fold] = FILTERS[name](channel, train, test)
                if kept and name in PEERS:
                    np.save(kept, scores[fold_of == fold])
            result.scores[name] = scores
    return result


def tables(results: dict[str, Result], names: Sequence[str]) -> Iterator[str]:
    def heading(title: str) -> str:
        return f"\n| {title} | {' | '.join(results)} |\n|---|{'--:|' * len(results)}"

    def row(title: str, cell: Callable[[Result], str], needs: str = "filterd") -> str:
        cells = (cell(result) if needs in result.scores else "" for result in results.values())
        return f"| {title} | {' | '.join(cells)} |"

    def figure(at: int, name: str, like: str, result: Result) -> str:
        return f"{100 * result.curve(name, like).figures()[at]:.3g}"

    missed = (f"spam missed at {rate:.1%} of ham, %" for rate in measures.FALSE_POSITIVE_RATES)
    for at, title in enumerate(("1-AUC, %", *missed)):
        yield heading(title)
        for name in names:
            one_fold = name == "SpamAssassin"
            yield row(name + ", one fold" * one_fold, partial(figure, at, name, name), name)
            if one_fold and "filterd" in names:
                yield row("filterd, that fold", partial(figure, at, "filterd", name), name)
    if "filterd" not in names:
        return
    yield heading("filterd at the default costs")
    for label, action in (("ham", "quarantine"), ("ham", "tag"), ("spam", "pass")):
        yield row(f"{label}: {action}, %", partial(_acted, label, action))
    yield row("spam among those scored 0.85 to 0.95", _near_nine_tenths)
    if all(result.scores.keys() & PEERS for result in results.values()):
        yield heading("filterd's 1-AUC over the best peer's")
        yield row("ratio", lambda result: "{:.2f} ({})".format(*result.ratio()))
        ratios = [max(result.ratio()[0], BEST_RATIO) for result in results.values()]
        mean = math.prod(ratios) ** (1 / len(ratios))
        yield f"\nGeometric mean, counting no corpus as below {BEST_RATIO}: **{mean:.2f}**."


def _acted(label: str, action: str, result: Result) -> str:
    scores = result.scores["filterd"][result.is_spam == (label == "spam")]
    shares = measures.by_action(scores, ChannelSettings())
    return next(f"{100 * share.value:.3g}" for name, share in shares.items() if name == action)


def _near_nine_tenths(result: Result) -> str:
    bands = measures.calibration(result.scores["filterd"], result.is_spam)
    near = (band for band in bands if band.start < 0.9 < band.end)
    return next((f"{band.spam.count} of {band.messages}" for band in near), "none")


@click.command(help=__doc__)
@click.argument("folder", metavar="CORPORA", type=click.Path(exists=True, path_type=Path))
@click.option("--corpus", "chosen", multiple=True, type=click.Choice(corpora.TWO_CLASS))
@click.option("--filter", "names", multiple=True, type=click.Choice(list(FILTERS)))
@click.option("--cache", type=Path, help="Keep the peers' scores here, and use those that are.")
def main(folder: Path, chosen: Sequence[str], names: Sequence[str], cache: Path | None) -> None:
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
    names = names or list(FILTERS)
    results = {each: measure(folder, each, names, cache) for each in chosen or corpora.TWO_CLASS}
    print("\n".join(tables(results, names)).strip())


if __name__ == "__main__":
    main()
