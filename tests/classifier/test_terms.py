from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.classifier.terms import MAX_CHARACTERS, MAX_FIELD_CHARACTERS, SCHEMES
from filterd.message import CHANNELS, Document

TEXTS = st.text("发票开 ab1，*\n\0\u200b😀", max_size=30) | st.text(max_size=10)
DOCUMENTS = st.builds(Document, TEXTS, TEXTS, TEXTS)
SPAM = "本公司代开发票，点数优惠，电话13800138000"


def terms(text, channel="sms", **fields):
    return set(SCHEMES[channel].terms(Document(text, **fields)).tolist())


def in_batches(scheme, documents):
    return [
        rows.terms[start:end].tolist()
        for rows in scheme.batches(documents)
        for start, end in pairwise(rows.starts)
    ]


@given(st.sampled_from(CHANNELS), st.lists(DOCUMENTS, max_size=6))
def test_a_message_has_the_same_terms_alone_as_in_a_batch(channel, documents):
    scheme = SCHEMES[channel]
    alone = [scheme.terms(document).tolist() for document in documents]
    assert in_batches(scheme, documents) == alone
    assert all(
        each == sorted(set(each)) and each[0] == 0 and each[-1] < scheme.size for each in alone
    )


@pytest.mark.parametrize("size", [1, 400])
def test_no_message_is_lost_between_batches(size):
    documents = [Document(chr(0x4E00 + number) * size) for number in range(2100)]
    scheme = SCHEMES["sms"]
    assert in_batches(scheme, documents) == [scheme.terms(each).tolist() for each in documents]


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize(
    "disguised",
    [
        "本公司代開發票,點數優惠,電話１５９１２３４５６７８",
        *(filler.join(SPAM) for filler in ("\u200b", " ", "*", "。", "\u3000", "❤")),
    ],
)
def test_a_disguise_leaves_the_terms_as_they_were(channel, disguised):
    plain = terms(SPAM, channel)
    assert len(terms(disguised, channel) & plain) >= 0.8 * len(plain)


def test_spread_out_latin_words_are_words_again():
    assert terms(" ".join("claim your prize"), "mail") == terms("claim your prize", "mail")


def test_order_matters():
    assert terms("发票") != terms("票发")
    assert terms("stop", "mail") != terms("spot", "mail")


def test_a_header_word_is_not_a_word_of_the_text_or_of_another_header():
    body, sender = terms("bank", "mail"), terms("", "mail", sender="bank")
    mailer = terms("", "mail", headers=(("x-mailer", "bank"),))
    assert body & sender == sender & mailer == {0}


def test_only_the_start_of_a_text_or_a_field_is_read():
    start = "好" * MAX_CHARACTERS
    assert terms(start + SPAM) == terms(start) != terms(start[1:] + SPAM)
    name = "好" * MAX_FIELD_CHARACTERS
    assert terms("", "mail", sender=name + "票") == terms("", "mail", sender=name)
