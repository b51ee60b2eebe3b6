"""The default preset, on the starters and on the project's own written examples."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.classifier import train as fitting
from filterd.classifier.counts import Counts
from filterd.classifier.model import fingerprint, initial_model, load_model
from filterd.classifier.recipe import Recipe, starter_files
from filterd.classifier.report import report
from filterd.classifier.starter import load_written
from filterd.classifier.train import fit
from filterd.config import ChannelSettings, ClassifierSettings
from filterd.errors import InputError
from filterd.learning.evaluate.trials import scores_of
from filterd.message import CHANNELS, Document, Example
from filterd.policy.costs import USUAL, Thresholds
from filterd.text.fold import locate
from scripts.build_starters import read_written

ON, OFF = ClassifierSettings(), ClassifierSettings(starter=False)
TEXTBOOK = ClassifierSettings(preset="textbook")
WRITTEN = read_written("sms")
HAM, SPAM = ([each for each in WRITTEN if each.label == label] for label in ("ham", "spam"))
STARTERS = {channel: initial_model(channel, ON) for channel in CHANNELS}

ADVERT = "本公司长期代开各类发票，点数优惠，保真可查，需要请联系王经理13800138000"
ORDINARY = [
    *("", "您好", "在吗", "好", "谢谢", "ok", "?", "😀", "发票已经寄出了，请查收"),
    "【晨星】您的验证码是550192，5分钟内有效，请勿泄露给他人。",
    "【晨星】您的驗證碼為550192，請於5分鐘內輸入。",
    "Your Orbit verification code is 550192. It expires in 10 minutes.",
    "陈老师您好，我明天上午想去办公室请教论文的问题，不知您是否方便？",
]
CAMPAIGN = "{}，上回聊的那批老坑毛料到仓了，掌眼的师傅都说水头足，留了{}块给自己人，想看的吱一声"
NOTICE = "【蓝湾会所】{}，您预订的贵宾包厢已留好，到店即送果盘，充值优惠详询前台{}"


def action(model, text, thresholds=USUAL):
    return thresholds.weigh(model.assess(Document(text)))[0]


@pytest.mark.parametrize("channel", CHANNELS)
def test_the_starter_passes_ordinary_messages_and_catches_an_advert(channel):
    model = STARTERS[channel]
    assert [text for text in ORDINARY if action(model, text) != "pass"] == []
    traditional = "本公司長期代開各類發票，點數優惠，保真可查，需要請聯繫王經理13800138000"
    assert action(model, "代开各类增值税发票，点数优惠，保真可查，联系王经理") != "pass"
    for text in ADVERT, traditional, *(filler.join(ADVERT) for filler in " *，\u200b"):
        assert action(model, text) != "pass", text


@pytest.mark.parametrize("channel", CHANNELS)
def test_the_starters_are_small_and_built_from_the_written_examples_as_they_are(channel):
    assert sum(path.stat().st_size for path in starter_files(channel)) < 5e6
    assert load_written(Recipe.of(channel, ON)) == read_written(channel)


@pytest.mark.parametrize("settings", [ON, OFF, TEXTBOOK])
@pytest.mark.parametrize("examples", [[], SPAM[:1], SPAM[:300], HAM[:300], SPAM[:300] + HAM[:40]])
def test_few_or_one_sided_examples_flag_no_greeting(settings, examples):
    model = fit("sms", settings, examples, now=0)
    assert action(model, "", Thresholds.of(ChannelSettings(tag_cost=1))) == "pass"
    if settings is not TEXTBOOK or len({each.label for each in examples}) < 2:
        assert [text for text in ORDINARY if action(model, text) != "pass"] == []
    if settings is not TEXTBOOK:
        # `assess` caps the score of a tiny text whatever the fit does, so ask the weights too.
        assert [text for text in ORDINARY if model.weigh(Document(text), 0)[0] > USUAL.tag] == []
    if settings is ON:
        assert action(model, ADVERT) != "pass"


def test_a_tiny_text_passes_even_where_only_spam_has_its_words():
    polite = [Example(Document(f"恭喜发财{each.document.text[:4]}"), "spam") for each in HAM[:300]]
    model = fit("sms", OFF, HAM[:300] + polite, now=0)
    assert model.weigh(Document("恭喜发财"), 0)[0] > USUAL.tag
    assert action(model, "恭喜发财") == "pass"


@pytest.mark.parametrize("selection", ["df", "ig", "stable"])
def test_a_fit_learns_and_does_not_depend_on_order(selection):
    settings = ClassifierSettings(starter=False, selection=selection, top_terms=3000)
    examples = [Example(e.document, e.label, at % 2 * 1e9) for at, e in enumerate(WRITTEN[300:])]
    counts, steps = Counts("sms", settings), []
    counts.add(examples)
    model = fit("sms", settings, examples, counts, now=1e9, progress=steps.append)
    assert steps == sorted(steps) and steps[-1] == 1
    assert model.to_bytes() == fit("sms", settings, examples[::-1], now=1e9).to_bytes()
    right = [(scores_of(model, [e.document])[0] > 0) == (e.label == "spam") for e in WRITTEN[:300]]
    assert np.mean(right) > 0.88
    found = report("sms", settings, examples, model, now=1e9)
    assert found.gated < found.kept < found.seen
    assert selection == "df" or found.kept == 3000
    assert found.spam[0].weight > 0 > found.ham[0].weight


def test_past_the_solvers_limit_a_fit_is_nearly_as_good(monkeypatch):
    documents = [each.document for each in WRITTEN[:300]]
    whole = scores_of(fit("sms", OFF, WRITTEN[300:], now=0), documents)
    monkeypatch.setattr(fitting, "MAX_SOLVED_CHARACTERS", 20_000)
    sampled = scores_of(fit("sms", OFF, WRITTEN[300:], now=0), documents)
    assert 0.97 < np.corrcoef(whole, sampled)[0, 1] < 0.99999


PIECES = st.sampled_from([ADVERT, *ORDINARY, " ".join(ADVERT)]) | st.text(max_size=9)
DOCUMENTS = st.builds(Document, st.lists(PIECES, max_size=9).map("".join), PIECES)
CORRECTED = [
    model.corrected([Example(Document(ORDINARY[-1]), "spam")])
    for model in (*STARTERS.values(), initial_model("sms", TEXTBOOK))
]


@given(st.sampled_from([*STARTERS.values(), *CORRECTED]), st.lists(DOCUMENTS, max_size=5))
def test_any_message_is_scored_and_explained(model, documents):
    for document in documents:
        assert np.isfinite(model.assess(document).score)
        sizes = [abs(each.weight) for each in model.explain(document, 3)]
        assert len(sizes) <= 3 and sizes == sorted(sizes, reverse=True)


def test_evidence_is_words_of_the_message():
    text = "本公司代開發票，點數優惠"
    evidence = STARTERS["sms"].explain(Document(text))
    assert {"代开发票", "优惠"} <= {each.term for each in evidence if each.weight > 0}
    assert all(locate(text, each.term) for each in evidence)


@pytest.mark.parametrize("channel", CHANNELS)
def test_the_default_model_cleans_a_text_and_cuts_it_by_the_operators_words(channel, tmp_path):
    """No n-gram tells the classes apart, and only the cleaner joins the word up again."""
    (tmp_path / "words.txt").write_text("甲乙丙丁戊\n")
    both = "甲乙丙丁乙丙丁戊。"
    examples = [
        Example(Document(f"{both}{text}{end}"), label)
        for label, text in (("spam", "甲乙丙丁戊。"), ("ham", both))
        for end in "一二三四五六七八九十"
    ]
    gaps = []
    for dictionary in None, str(tmp_path / "words.txt"):
        settings = ClassifierSettings(starter=False, dictionary=dictionary)
        model = fit(channel, settings, examples, now=0)
        hidden, other = (Document(both + text) for text in ("甲乙丙abcd丁戊", "甲乙丁abcd丁戊"))
        gaps.append(model.weigh(hidden, 0)[0] - model.weigh(other, 0)[0])
    assert abs(gaps[0]) < 0.5 and gaps[1] > 2


@pytest.mark.parametrize(("channel", "each"), [("sms", 25), ("mail", 25), ("mail", 120)])
def test_padded_spam_is_tagged_for_its_own_words_and_never_held(channel, each):
    padding = "\n".join(example.document.text for example in HAM[:each])
    model, spam = STARTERS[channel], ADVERT + "，低息贷款无抵押，加微信咨询办理"
    document = Document(f"{padding}\n{spam}\n{padding}")
    assert model.assess(document).score < 0
    assert action(model, document.text) == "tag"
    assert locate(spam, model.explain(document)[0].term)
    assert action(model, padding) == "pass"
    assert action(model, f"{padding}\n" * 100 + spam) == "tag"


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("site", [[], WRITTEN[:600], SPAM[:300], HAM[:300]])
def test_a_lesson_reaches_its_like_at_once_and_after_the_refit(channel, site):
    lessons = [
        Example(Document(CAMPAIGN.format("张哥", 3)), "spam", 1e9),
        Example(Document(NOTICE.format("刘先生", 88201937)), "ham", 1e9),
    ]
    before = fit(channel, ON, site, now=1e9)
    table = before.table.copy()
    live = before.corrected(lessons[:1]).corrected(lessons[1:])
    assert action(before, CAMPAIGN.format("李姐", 12)) == "pass"
    assert live.table is before.table and np.array_equal(table, before.table)
    for model in live, fit(channel, ON, [*site, *lessons], now=1e9):
        assert [action(model, each.document.text) for each in lessons] == ["quarantine", "pass"]
        assert action(model, CAMPAIGN.format("李姐", 12)) != "pass"
        assert action(model, NOTICE.format("周女士", 66120458)) == "pass"
        assert [text for text in ORDINARY if action(model, text) != "pass"] == []


def test_a_lesson_does_not_reach_mail_that_shares_only_its_headers():
    headers = (("content-type", "text/plain"), ("x-mailer", "Foxmail 7.2.25 [cn]"))
    taught, other = (
        Document(text, "", "office <office@example.com>", headers) for text in ORDINARY[-2:]
    )
    lesson, before = [Example(taught, "spam")], STARTERS["mail"]
    for model in before.corrected(lesson), fit("mail", ON, lesson, now=0):
        assert scores_of(model, [other])[0] < scores_of(before, [other])[0] + 1


def test_the_starter_weighs_no_sender_or_header():
    model = STARTERS["mail"]
    for number in range(300):
        word = "".join(random.Random(number).choices("abcdefgh", k=6))
        document = Document("你好", "", f"{word}@example.com", (("x-mailer", word),))
        assert {each.term for each in model.explain(document)} == {"你好"}


def test_one_wrong_report_holds_that_code_and_not_its_senders_others():
    rng = random.Random(0)
    codes = [
        Document(f"【晨星】您的验证码是{rng.randrange(10**5, 10**6)}，请勿泄露。")
        for _ in range(40)
    ]
    examples = [Example(codes[0], "spam"), *(Example(each, "ham") for each in codes[1:30])]
    thresholds = Thresholds.of(ChannelSettings(quarantine_cost=1e6))
    model = fit("sms", ON, examples, now=0)
    actions = [action(model, code.text, thresholds) for code in codes]
    assert actions == ["quarantine"] + ["pass"] * 39


@pytest.mark.parametrize("settings", [ON, OFF, TEXTBOOK])
def test_the_latest_lesson_counts_even_for_a_message_with_no_terms(settings):
    model = initial_model("sms", settings)
    for text in "", ADVERT:
        for label, taught in ("spam", "quarantine"), ("ham", "pass"), ("spam", "quarantine"):
            model = model.corrected([Example(Document(text), label)])
            assert action(model, text) == taught


@pytest.mark.parametrize("settings", [ON, TEXTBOOK])
def test_a_model_is_used_in_place_from_its_bytes(settings):
    model = fit("sms", settings, WRITTEN[:100], now=0).corrected(WRITTEN[100:150])
    data = model.to_bytes()
    loaded, documents = load_model(data, "sms", settings), [e.document for e in WRITTEN[:200]]
    assert np.shares_memory(loaded.table, np.frombuffer(data, np.uint8))
    assert np.array_equal(scores_of(loaded, documents), scores_of(model, documents))
    for damaged in b"", b"not a model", data[:1000]:
        with pytest.raises(InputError, match="damaged"):
            load_model(damaged, "sms", settings)


def test_the_fingerprint_follows_whatever_shapes_a_model(tmp_path):
    changes = [{}, {"starter": False}, {"preset": "textbook"}, {"selection": "ig"}, {"b": 0.1}]
    seen = [fingerprint("sms", ClassifierSettings(**change)) for change in changes]
    assert fingerprint("sms", ClassifierSettings(min_examples=1, min_df=2)) == seen[0]
    for words in "发票", "代开发票":
        (tmp_path / "words").write_text(words, "utf-8")
        settings = ClassifierSettings(preset="textbook", dictionary=str(tmp_path / "words"))
        seen.append(fingerprint("sms", settings))
    assert len({*seen, fingerprint("mail", ON)}) == len(seen) + 1
