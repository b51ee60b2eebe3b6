"""The measures against plain references, and `filterd evaluate` in its three modes."""

import math
import random

import lxml.html
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from filterd.config import ChannelSettings
from filterd.learning.evaluate import measures, trials
from filterd.learning.evaluate.measures import Curve
from filterd.learning.evaluate.summary import percent
from filterd.policy.costs import USUAL

SCORES = st.lists(st.integers(-8, 8).map(float), min_size=1, max_size=40)


def joined(ham, spam):
    return np.array([*ham, *spam]), np.arange(len(ham) + len(spam)) >= len(ham)


@given(SCORES, SCORES, st.sampled_from([0.01, 0.1, 0.29]))
def test_the_curve_against_its_definitions(ham, spam, rate):
    curve = Curve.of(*joined(ham, spam))
    wrong = sum((h > s) + (h == s) / 2 for h in ham for s in spam)
    assert curve.area_above() == pytest.approx(wrong / len(ham) / len(spam))
    cut = min(cut for cut in range(-9, 9) if sum(h > cut for h in ham) / len(ham) <= rate)
    assert curve.missed(rate) == pytest.approx(sum(s <= cut for s in spam) / len(spam))


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 1000), (7, 7)])
def test_shares_have_wilson_intervals(count, total):
    share = measures.share(count, total)
    expected = stats.binomtest(count, total).proportion_ci(method="wilson")
    assert (share.low, share.high) == pytest.approx(tuple(expected), abs=1e-4)


def test_the_auc_interval_covers_the_truth():
    draw, truth = np.random.default_rng(1), stats.norm.cdf(-2 / math.sqrt(2))
    curves = (Curve.of(*joined(draw.normal(0, 1, 99), draw.normal(2, 1, 99))) for _ in range(20))
    intervals = [curve.estimates()[0] for curve in curves]
    assert sum(each.low < truth < each.high for each in intervals) >= 17
    assert max(each.high - each.low for each in intervals) < 0.12


def test_a_small_sample_with_no_mistake_does_not_claim_certainty():
    for estimate in Curve.of(*joined([-5.0] * 20, [5.0] * 20)).estimates():
        assert estimate.value == 0
        assert estimate.high > 0.01


@given(st.lists(st.sampled_from([0, math.log(9), 3, math.log(99), 9]), min_size=1))
def test_actions_are_counted_as_the_gateway_decides(scores):
    actions = [USUAL.action(score) for score in scores]
    for action, share in measures.by_action(np.array(scores), ChannelSettings()).items():
        assert share.count == actions.count(action)


@given(st.lists(st.floats(-20, 20), min_size=10), st.sampled_from([0.1, 0.3]))
def test_a_suggested_cost_keeps_its_budget_and_no_more(ham, budget):
    cost = measures.suggest(*joined(ham, [0]), budget).cost
    assert np.mean(np.array(ham) > math.log(cost) + 1e-9) <= budget
    assert cost <= 1.1 or np.mean(np.array(ham) > math.log(cost / 1.11)) > budget


def test_no_cost_is_suggested_on_too_little_ham():
    assert measures.suggest(*joined([0] * 999, [1]), 0.001).why_not.endswith("1,000 ham")


def test_calibration_of_true_probabilities():
    draw = np.random.default_rng(0)
    scores = draw.normal(0, 4, 100_000)
    bands = measures.calibration(scores, draw.random(len(scores)) < 1 / (1 + np.exp(-scores)))
    assert sum(band.messages for band in bands) == len(scores)
    for band in bands:
        assert band.start < band.predicted < band.end
        assert band.spam.value == pytest.approx(band.predicted, abs=0.02)


def test_folds_share_out_each_class():
    is_spam = np.arange(110) % 11 == 0
    fold_of = trials.folds(is_spam, 5)
    assert np.bincount(fold_of[is_spam]).tolist() == [2] * 5
    assert np.bincount(fold_of[~is_spam]).tolist() == [20] * 5


def test_percentages():
    shown = [percent(each) for each in (0, 1e-6, 0.1, 0.12345, 0.99999, 1)]
    assert shown == ["0%", "0.0001%", "10%", "12.3%", "99.99%", "100%"]


def test_cross_validation_changes_nothing(bare, table):
    [result] = bare.lines("evaluate", "--json", table())
    assert (result["messages"], result["starter"]) == ({"ham": 40, "spam": 40}, False)
    assert result["one_minus_auc"]["value"] == 0
    assert result["actions"]["ham"]["pass"]["count"] == 40
    assert not bare.state.exists()
    bare.run("train", table())
    assert bare.lines("evaluate", "--json") == [result]


@pytest.mark.parametrize(("mode", "copies"), [("--folds=5", 3), ("--replay", 1)])
def test_random_labels_cannot_be_learned(bare, mode, copies):
    draw = random.Random(0)
    texts = ("".join(chr(draw.randrange(0x4E00, 0x4F00)) for _ in range(12)) for _ in range(200))
    rows = "".join(f"{draw.choice(['ham', 'spam'])}\t{text}\n" for text in texts)
    [result] = bare.lines("evaluate", "--json", mode, "-", input=rows * copies)
    assert sum(result["messages"].values()) == 200
    assert 0.35 < result["one_minus_auc"]["value"] < 0.65


def test_a_test_set_leaves_out_what_was_taught(bare, table):
    tests = "--test", table("new.tsv", each=10, seed=1), "--test", table()
    said = bare.run("evaluate", table(), *tests, "--starter").stdout
    assert "a test on 10 ham and 10 spam" in said
    assert "Left out: 80" in said
    assert "The starter was on" in said


@pytest.mark.parametrize("feedback", ["all", "mistakes"])
def test_a_replay_starts_ignorant_and_learns(bare, table, feedback):
    by_label = "".join(sorted(table(each=100).read_text().splitlines(keepends=True)))
    [result] = bare.lines("evaluate", "--json", "--feedback", feedback, "-", input=by_label)
    assert 1 <= result["actions"]["spam"]["pass"]["count"] < 30
    assert any("mixed evenly" in note for note in result["notes"])


def test_the_report_stands_alone_and_shows_mistakes_as_text(bare, table, tmp_path):
    markup = '发票优惠贷款赌场中奖返利代开秒批彩金免费抢购<img src="x"><script>'
    file, report = table(each=100), tmp_path / "report.html"
    file.write_text(f"{file.read_text()}ham\t{markup}\n")
    bare.run("evaluate", file, "--report", report)
    page = lxml.html.fromstring(report.read_bytes())
    assert markup in page.find_class("mistakes")[0].text_content()
    assert len(page.xpath("//svg")) == 3
    assert page.xpath("//script | //link | //*[@src or @href]") == []
    assert "would replace" in bare.run("evaluate", "--report", file, ok=False).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-"], "sms has 1 different ham"),
        ([], "no stored examples"),
        (["-", "--replay", "--folds=3"], "choose one"),
        (["-", "--folds=101"], "--folds"),
        (["-", "--tag-budget=0.01"], "percent sign"),
    ],
)
def test_what_cannot_be_evaluated(bare, words, cause):
    assert cause in bare.run("evaluate", *words, input="ham,one\nspam,two\n", ok=False).stderr
