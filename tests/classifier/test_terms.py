import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.classifier.parts import MAX_FIELD_CHARACTERS
from filterd.classifier.recipe import Recipe
from filterd.classifier.terms import SCHEMES, WINDOW
from filterd.config import ClassifierSettings
from filterd.message import CHANNELS, Document

TEXTS = st.text("发票开 ab1，*\n\0\u200b😀", max_size=30) | st.text(max_size=10)
DOCUMENTS = st.builds(Document, TEXTS, TEXTS, TEXTS)
SPAM = "本公司代开发票，点数优惠，电话13800138000"


def terms(text, channel="sms", **fields):
    return set(Recipe.of(channel, ClassifierSettings()).terms(Document(text, **fields)).tolist())


@given(st.sampled_from(CHANNELS), DOCUMENTS, DOCUMENTS)
def test_a_message_has_each_term_once_whatever_was_read_before(channel, document, other):
    recipe = Recipe.of(channel, ClassifierSettings())
    first = recipe.terms(document).tolist()
    recipe.terms(other)
    assert recipe.terms(document).tolist() == first
    assert len(set(first)) == len(first) and first[0] == 0 and max(first) < recipe.size


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize(
    "disguised",
    [
        "本公司代開發票,點數優惠,電話１５９１２３４５６７８",
        *(filler.join(SPAM) for filler in ("\u200b", " ", "*", "。", "\u3000", "❤", "x", "7")),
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
    assert body & sender <= sender & mailer == terms("", "mail")


@pytest.mark.parametrize("channel", CHANNELS)
def test_the_densest_text_fits_the_buffers_and_stops_at_the_allowance(channel):
    text = "".join(f"{chr(0x4E00 + n % 9000)}a，{n % 10}*b。" for n in range(4 * WINDOW))
    dense = "".join(chr(0x4E00 + n * n % 20_000) for n in range(4 * WINDOW))
    assert len(terms(text, channel)) <= len(terms(dense, channel)) == SCHEMES[channel].allowance + 2


@pytest.mark.parametrize("filler", [".", "好", "la ", "\u200b"])
def test_filler_does_not_use_up_the_allowance(filler):
    assert len(terms(SPAM) - terms(f"{filler * 10 * WINDOW}\n{SPAM}")) <= 5  # Length and opening.


def test_no_number_of_headers_fills_the_set_of_terms():
    headers = tuple((f"x-{n}", "".join(map(chr, range(0x4E00, 0x4E64)))) for n in range(3000))
    assert len(terms(SPAM, "mail", headers=headers)) < 3000


def test_only_the_start_of_a_field_is_read():
    name = "好" * MAX_FIELD_CHARACTERS
    assert terms("", "mail", sender=name + "票") == terms("", "mail", sender=name)
