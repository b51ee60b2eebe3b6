"""Teaching, refitting and following, on both engines."""

import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from filterd import config
from filterd.classifier import modelfile
from filterd.classifier.model import fingerprint
from filterd.learning import learn
from filterd.learning.refit import current_counts, recount, refit
from filterd.message import GTUBE, LABELS, Document, Example
from filterd.pipeline.live import LiveJudge
from filterd.policy.costs import USUAL
from filterd.store import Store
from tests.samples import HAM, SPAM, forget, teach

DOCUMENTS = [Document(text) for text in HAM + SPAM]
EXAMPLES = [Example(Document(text), "ham" if text in HAM else "spam") for text in HAM + SPAM]
ODD = Document("紫色的长颈鹿在图书馆里慢慢地吃西瓜")


@pytest.fixture
def opened(site, engine):
    loaded = config.load(site(**engine, classifier={"starter": False, "min_examples": 4}).config)
    store = Store(loaded)
    yield loaded, store
    store.engine.close()


def score(live, document):
    live.refresh()
    return USUAL.weigh(live.judge.channels["sms"].model.assess(document))[1]


def steps():
    change = st.tuples(st.sampled_from([*LABELS, "forget"]), st.lists(st.sampled_from(DOCUMENTS)))
    return st.lists(change | st.just(("publish", [])), max_size=12)


@pytest.mark.parametrize("preset", ["default", "textbook"])
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(steps=steps())
def test_counts_equal_the_examples_after_any_order_of_changes(opened, preset, steps):
    loaded, store = opened
    loaded = replace(loaded, classifier=replace(loaded.classifier, preset=preset))
    made_under = fingerprint("sms", loaded.classifier)
    forget(store, "sms", DOCUMENTS)
    expected = {}
    for step, documents in steps:
        if step == "publish":
            refit(loaded, store, "sms")
        elif step == "forget":
            known = {document for document in documents if expected.pop(document, None)}
            assert forget(store, "sms", documents) == len(known)
        else:
            teach(store, "sms", [Example(document, step) for document in documents])
            expected |= dict.fromkeys(documents, step)
    history = store.examples.history("sms", made_under)
    assert {example.document: example.label for example in history.examples} == expected
    wanted = [Example(document, label) for document, label in expected.items()]
    assert current_counts(loaded, "sms", history) == recount(loaded, "sms", wanted)
    assert store.faults() == []


def test_teaching_again_changes_nothing_and_the_other_label_moves_it(opened):
    _, store = opened
    results = [teach(store, "sms", [Example(ODD, label)]) for label in ("spam", "spam", "ham")]
    assert results == [learn.Taught(added=1), learn.Taught(known=1), learn.Taught(moved=1)]
    assert (store.counters()["sms.ham"], store.counters()["sms.spam"]) == (1, 0)


def test_gtube_and_empty_messages_are_never_learned(opened):
    examples = [Example(Document(text), "ham") for text in (f"测试 {GTUBE}", " \n")]
    assert teach(opened[1], "sms", examples) == learn.Taught(skipped=2)


def test_feedback_corrects_the_live_model_and_forgetting_takes_it_back(opened):
    loaded, store = opened
    teach(store, "sms", EXAMPLES)
    refit(loaded, store, "sms")
    live = LiveJudge(loaded, store)
    before = score(live, ODD)
    teach(store, "sms", [Example(ODD, "spam")])
    assert before < 2.2 < score(live, ODD)
    teach(store, "sms", [Example(ODD, "ham")])
    assert score(live, ODD) < 0
    forget(store, "sms", [ODD])
    assert score(live, ODD) == before


def test_a_refit_depends_only_on_the_stored_examples(opened):
    loaded, store = opened
    live, scores = LiveJudge(loaded, store), []
    for order in (EXAMPLES, EXAMPLES[::-1]):
        forget(store, "sms", DOCUMENTS)
        for example in [Example(ODD, "spam"), *order]:
            teach(store, "sms", [example])
        refit(loaded, store, "sms")
        forget(store, "sms", [ODD])
        refit(loaded, store, "sms")
        scores.append([score(live, document) for document in [ODD, *DOCUMENTS]])
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_what_is_taught_during_a_refit_is_not_lost(opened):
    loaded, store = opened
    teach(store, "sms", EXAMPLES)
    refit(loaded, store, "sms", lambda _: teach(store, "sms", [Example(ODD, "spam")]))
    live = LiveJudge(loaded, store)
    assert live.judge.channels["sms"].unfitted == 1
    assert score(live, ODD) > 2.2


def test_a_channel_holds_only_with_enough_of_each_class(opened):
    loaded, store = opened
    live, holds = LiveJudge(loaded, store), []
    for example in EXAMPLES:
        teach(store, "sms", [example])
        live.refresh()
        holds.append(live.judge.channels["sms"].holds)
    assert holds == [False] * 7 + [True]
    assert not live.judge.channels["mail"].holds
    forget(store, "sms", DOCUMENTS[:1])
    live.refresh()
    assert not live.judge.channels["sms"].holds


def test_a_bulk_load_earns_no_trust_until_it_is_fitted(opened):
    loaded, store = opened
    pairs = itertools.product(EXAMPLES, range(30))
    teach(store, "sms", [Example(Document(f"{e.document.text}{n}"), e.label) for e, n in pairs])
    live = LiveJudge(loaded, store)
    assert not live.judge.channels["sms"].holds
    refit(loaded, store, "sms")
    live.refresh()
    assert live.judge.channels["sms"].holds


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:999], lambda b: b"x" + b[1:]])
def test_a_damaged_model_file_is_replaced(opened, damage):
    loaded, store = opened
    teach(store, "sms", EXAMPLES)
    refit(loaded, store, "sms")
    before = score(LiveJudge(loaded, store), DOCUMENTS[-1])
    file = modelfile.path(loaded, "sms")
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert score(LiveJudge(loaded, store), DOCUMENTS[-1]) == before
    assert file.read_bytes() == whole


def test_other_settings_are_a_rebuild_and_no_loss(opened):
    loaded, store = opened
    teach(store, "sms", EXAMPLES)
    refit(loaded, store, "sms")
    textbook = replace(
        loaded, classifier=replace(loaded.classifier, preset="textbook", min_df=1, b=0.1, d=1.1)
    )
    reading = LiveJudge(textbook, store, read_only=True)
    assert LiveJudge(textbook, store).judge.channels["sms"].unfitted == len(EXAMPLES)
    assert score(reading, DOCUMENTS[0]) < 0 < score(reading, DOCUMENTS[-1])
