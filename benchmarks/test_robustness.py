"""The main figures of docs/robustness.md, held to their targets on the hardest corpus."""

import math
import random

import numpy as np
import pytest

from benchmarks import robustness
from benchmarks.disguises import DISGUISES, disguised, padded
from benchmarks.robustness import HOLD, NO_STARTER, TAG
from filterd.classifier.train import fit
from filterd.learning.evaluate.trials import scores_of
from filterd.message import Document
from filterd.policy.costs import probability
from tests.harness import corpora

GREETINGS = (
    *robustness.GREETINGS,
    "您好，请问在吗？方便回个电话吗",
    "早上好，今天过得怎么样",
    "好的，收到了，明天见",
    "新年快乐，万事如意！",
    "Thanks, see you tomorrow",
)


@pytest.fixture(scope="module")
def data():
    return robustness.split(corpora(), "sms-zh")


@pytest.fixture(scope="module")
def model():
    return robustness.site_model(corpora(), "sms-zh")


def test_scores_rank_well_and_mean_what_they_say(data, model):
    error, _, held, caught = map(float, data.figures(model))
    assert error < 1.5 and held <= 0.3 and caught > 82
    ham, spam = (
        sum(0.8 < probability(score) < 0.96 for score in scores_of(model, documents))
        for documents in (data.ham, data.spam)
    )
    assert 0.83 < spam / (ham + spam) < 0.97


@pytest.mark.parametrize("sizes", [(200, 5000), (5000, 200), (50, 2000)])
def test_lopsided_feedback_holds_little_ham_and_passes_greetings(data, sizes):
    model = fit("sms", NO_STARTER, data.some(*sizes), now=0)
    assert np.mean(scores_of(model, data.ham) > HOLD) <= 0.005
    # `assess` caps the score of a tiny text whatever the fit does, so this asks the weights alone.
    scores = {text: model.weigh(Document(text), math.inf)[0] for text in GREETINGS}
    assert {text: score for text, score in scores.items() if score >= TAG} == {}


def test_a_site_taught_no_service_messages_holds_none_of_the_written_ham():
    ham = robustness.starter_without(corpora(), "short-zh")[1].ham
    scores = scores_of(robustness.taught_whole(corpora(), "short-zh"), ham)
    assert max(scores) <= HOLD and np.mean(scores > TAG) <= 0.02


@pytest.mark.parametrize("name", sorted(set(DISGUISES) - {"traditional"}))
def test_a_disguise_keeps_the_catch(data, model, name):
    rng = random.Random(0)
    hidden = scores_of(model, [disguised(each, DISGUISES[name], rng) for each in data.spam])
    assert np.sum(hidden > TAG) >= 0.95 * np.sum(scores_of(model, data.spam) > TAG)


@pytest.mark.parametrize("each", [1, 3])
def test_padded_spam_is_caught_and_little_ham_with_it(data, model, each):
    rng = random.Random(0)
    spam = [padded(document, data.ham, each, rng) for document in data.spam]
    assert np.mean(scores_of(model, spam) > TAG) >= 0.75
    assert np.mean(scores_of(model, data.ham) > TAG) <= 0.014
