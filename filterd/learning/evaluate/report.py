"""An evaluation as one self-contained HTML page.

Its Content-Security-Policy lets it load and run nothing, so a message's text is only ever text.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from filterd.config import Settings
from filterd.learning.evaluate import plots, summary
from filterd.learning.evaluate.summary import Summary
from filterd.learning.evaluate.trials import Trial
from filterd.message import Action, Document, Evidence
from filterd.policy.costs import Thresholds, probability
from filterd.text.visible import one_line

_SHOWN_CHARACTERS = 400
_SHOWN_TERMS = 6


class _Mistake(NamedTuple):
    action: Action
    probability: float
    document: Document
    terms: list[Evidence]


def _mistakes(trial: Trial, settings: Settings) -> list[list[_Mistake]]:
    """Ham that did not pass, and spam that did."""
    thresholds = Thresholds.of(settings.channel(trial.channel))
    return [
        [
            _Mistake(
                action,
                probability(trial.scores[at]),
                trial.examples[at].document,
                trial.evidence[at][:_SHOWN_TERMS],
            )
            for at in worst
            if ((action := thresholds.action(trial.scores[at])) == "pass") == trial.is_spam[at]
        ]
        for worst in trial.worst(np.arange(len(trial.scores)))
    ]


def _excerpt(text: str) -> str:
    line = one_line(text)
    return line if len(line) <= _SHOWN_CHARACTERS else f"{line[:_SHOWN_CHARACTERS]}…"


def page(results: Sequence[tuple[Trial, Summary]], settings: Settings) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"percent": summary.percent, "excerpt": _excerpt}
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    return template.render(
        calibration_axes=plots.CALIBRATION_AXES,
        sections=[
            {
                "summary": figures,
                "heading": summary.heading(figures),
                "tables": summary.tables(figures),
                "roc": plots.roc(trial, figures),
                "histogram": plots.histogram(trial, figures),
                "mistakes": _mistakes(trial, settings),
            }
            for trial, figures in results
        ],
    )
