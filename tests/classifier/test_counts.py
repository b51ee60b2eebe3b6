import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from filterd.classifier.counts import Counts
from filterd.config import ClassifierSettings
from filterd.errors import InputError
from filterd.message import CHANNELS, LABELS, Document, Example

PRESETS = [ClassifierSettings(), ClassifierSettings(preset="textbook")]
DOCUMENTS = [Document(text, "通知") for text in ("发票发票", "代开发票", "明天开会", "free gift")]
DOCUMENTS.append(Document(""))


@hypothesis_settings(max_examples=30)
@given(
    st.sampled_from(CHANNELS),
    st.sampled_from(PRESETS),
    st.lists(st.tuples(st.sampled_from(DOCUMENTS), st.sampled_from([*LABELS, None])), max_size=20),
)
def test_counts_equal_the_examples_after_any_teaching_and_forgetting(channel, settings, steps):
    counts, stored = Counts(channel, settings), {}
    for document, label in steps:
        if document in stored:
            counts.remove([stored.pop(document)])
        if label:
            stored[document] = Example(document, label)
            counts.add([stored[document]])
    afresh = Counts(channel, settings)
    assert (counts == afresh) == (not stored)
    afresh.add(list(stored.values()))
    assert counts == afresh


@pytest.mark.parametrize("settings", PRESETS)
def test_counts_come_back_from_their_bytes_and_from_no_others(settings):
    counts = Counts("mail", settings)
    counts.add([Example(document, label) for document in DOCUMENTS for label in LABELS])
    data = counts.to_bytes()
    assert len(data) < 10_000
    assert Counts.from_bytes(data, "mail", settings) == counts
    with pytest.raises(InputError, match="damaged"):
        Counts.from_bytes(data[:-9], "mail", settings)
    with pytest.raises(InputError, match="other"):
        Counts.from_bytes(data, "sms", settings)
