"""The second threshold: the action of least risk for what a message's content shows."""

import math

from msgspec import Struct

from filterd.config import ChannelSettings
from filterd.message import LIKELY, Action, Assessment

CLEARANCE = 1.0
"""How far past its threshold a taught message is put, in log-odds."""
LEAST_FOR_WORDS, MOST_FOR_WORDS = -2.0, 9.0
"""Beside strong signals, the score of a message's words is kept within these. An attack is worded
to look like ham, and a real answer to an enquiry can read like an advert."""


def threshold(cost: float) -> float:
    """The score above which acting risks less than not acting: P > k / (1 + k), in log-odds."""
    return math.log(cost)


def probability(score: float) -> float:
    """The posterior for a score, in a form that cannot overflow."""
    odds = math.exp(-abs(score))
    return (1 if score >= 0 else odds) / (1 + odds)


class Thresholds(Struct, frozen=True, gc=False):
    """The scores above which a message is tagged, and held."""

    tag: float
    quarantine: float

    @classmethod
    def of(cls, costs: ChannelSettings) -> "Thresholds":
        return cls(threshold(costs.tag_cost), threshold(costs.quarantine_cost))

    def action(self, score: float) -> Action:
        if score <= self.tag:
            return "pass"
        return "quarantine" if score > self.quarantine else "tag"

    def weigh(self, assessment: Assessment, signals: float = 0) -> tuple[Action, float]:
        """The action, and the score that it goes by. `signals` is the sum of their weights.

        A taught message gets what it was taught. A bad passage can tag a message, but one passage
        is too little to hold it for.
        """
        score, taught = assessment.score, assessment.taught
        if taught == "ham":
            return "pass", score if score <= self.tag else self.tag - CLEARANCE
        if taught == "spam":
            return "quarantine", score if score > self.quarantine else self.quarantine + CLEARANCE
        if LEAST_FOR_WORDS + signals > max(self.tag, LIKELY):
            score = max(score, LEAST_FOR_WORDS)
        elif signals < 0:
            score = min(score, MOST_FOR_WORDS)
        score += signals
        passage = min(assessment.passage, MOST_FOR_WORDS if signals < 0 else math.inf) + signals
        if score <= self.tag < passage and passage > LIKELY:
            return "tag", min(passage, self.quarantine)
        return self.action(score), score


USUAL = Thresholds.of(ChannelSettings())
