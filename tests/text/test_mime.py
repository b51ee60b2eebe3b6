import base64
import quopri

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.text.bounds import WINDOW, Budget
from filterd.text.mail.document import MAX_ENCODED_DEPTH, read_mail
from filterd.text.mail.mime import MAX_NAME
from filterd.text.mail.transfer import undo_transfer

ADVERT = "本公司代开各类发票，价格优惠，欢迎来电咨询。"
LETTER = "Minutes of the meeting follow. " * 200


def part(body, media="text/plain", *fields):
    return "\n".join([f"Content-Type: {media}", *fields, "", body])


def encoded(body, media="text/plain"):
    return part(b64(body), media, "Content-Transfer-Encoding: base64")


def attached(body, media="text/plain", name="a.txt"):
    return part(body, media, f'Content-Disposition: attachment; filename="{name}"')


def multipart(subtype, *children, boundary=None):
    boundary = boundary or subtype
    body = "".join(f"\n--{boundary}\n{child}" for child in children)
    media = f'multipart/{subtype}; boundary="{boundary}"'
    return part(f"A preamble.{body}\n--{boundary}--\nAn epilogue.", media)


def b64(text):
    return base64.encodebytes(text.encode()).decode()


def text(mail):
    return read_mail(mail.encode()).text


HTML = part(f"<p>{ADVERT}</p>", "text/html")
IMAGE = encoded("\x89PNG" * 100_000, "image/png")


@pytest.mark.parametrize(
    "mail",
    [
        pytest.param(part(ADVERT, "multipart/mixed; boundary=b"), id="boundary never appears"),
        pytest.param(part(ADVERT, "multipart/mixed"), id="no boundary"),
        pytest.param(part(f"{ADVERT}\n--b--", "multipart/mixed; boundary=b"), id="only closed"),
        pytest.param(part(f"--b\n\n{ADVERT}", "multipart/mixed; boundary=b"), id="never closed"),
        pytest.param(part(ADVERT, "nonsense"), id="no media type"),
        pytest.param(part(ADVERT, "text/odd"), id="unknown text"),
        pytest.param(multipart("mixed", IMAGE, HTML), id="after a big attachment"),
        pytest.param(multipart("mixed", HTML, IMAGE, boundary="a:b"), id="colon in boundary"),
        pytest.param(multipart("mixed", "X: y", HTML, boundary="a:b"), id="part with no body"),
        pytest.param(multipart("mixed", multipart("mixed", HTML)), id="boundary used twice"),
        pytest.param(multipart("mixed", "stray line\n" + encoded(ADVERT)), id="stray line"),
        pytest.param(multipart("mixed", ADVERT), id="part with no header"),
        pytest.param(multipart("digest", "\n" + encoded(ADVERT)), id="digest"),
        pytest.param(multipart("alternative", part(LETTER), HTML), id="innocent alternative"),
        pytest.param(multipart("alternative", *[part(LETTER)] * 99, HTML), id="many alternatives"),
        pytest.param(multipart("alternative", part(LETTER, "text/html"), HTML), id="last is shown"),
        pytest.param(
            multipart("alternative", part(LETTER), multipart("related", HTML, IMAGE)), id="related"
        ),
        pytest.param(
            multipart("alternative", part(ADVERT), part("<img src=a>", "text/html")), id="no text"
        ),
        pytest.param(multipart("mixed", *[part(" \n\u200b")] * 5000, HTML), id="blank parts"),
    ],
)
def test_the_text_and_nothing_else(mail):
    assert text(mail) == ADVERT


def test_a_line_that_only_resembles_a_closing_delimiter_hides_nothing():
    for line in ("-- b--", "--b --", "--b--x", "--b--" + " " * 2000 + "x"):
        assert text(multipart("mixed", part(f"{line}\n{ADVERT}"), boundary="b")).endswith(ADVERT)


def test_an_outer_delimiter_ends_an_inner_multipart():
    inner = part("--in\n\none", "multipart/mixed; boundary=in")
    assert text(multipart("mixed", inner, part("two\n--in\nthree"))) == "one\ntwo\n--in\nthree"


def test_an_alternative_replaces_only_its_siblings():
    choice = multipart("alternative", part("no"), part("yes", "text/html"))
    assert text(multipart("mixed", part("before"), choice, part("after"))) == "before\nyes\nafter"


@pytest.mark.parametrize("wrap", [part, encoded, attached])
def test_a_forwarded_mail(wrap):
    inner = "Subject: =?gbk?B?t6LGsQ==?=\n" + encoded(ADVERT)
    mail = multipart("mixed", part(LETTER[:500]), wrap(inner, "message/rfc822"))
    assert text(mail) == f"{LETTER[:500].strip()}\n发票\n{ADVERT}"


def test_mails_encoded_in_mails_are_followed_only_so_far():
    mail = encoded(ADVERT)
    for _ in range(MAX_ENCODED_DEPTH):
        mail = encoded(mail, "message/rfc822")
    assert text(mail) == ADVERT
    assert text(encoded(mail, "message/rfc822")).startswith("Content-Type")


@pytest.mark.parametrize("kind", [("text/plain", "a"), ("application/octet-stream", "a.HTM")])
def test_attached_text_is_kept_apart_from_the_note(kind):
    document = read_mail(multipart("mixed", attached(ADVERT, *kind), part("See file.")).encode())
    assert (document.text, [file.text for file in document.files]) == ("See file.", [ADVERT])


@pytest.mark.parametrize("media", ["text/html", "message/rfc822"])
def test_many_long_attachments_do_not_make_a_mail_overgrown(media):
    body = part("<p><b>A line.</b></p>" * 3000, "text/html")
    mail = multipart("mixed", part("See files."), *[attached(body, media)] * 10)
    document = read_mail(mail.encode())
    assert "A line." in document.text + "".join(file.text for file in document.files)
    assert not document.overgrown


@pytest.mark.parametrize(
    ("count", "length"), [(1, 6000), (4, 6000), (19, 6000), (300, 500), (10_000, 10)]
)
@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_decoy_parts_do_not_push_the_real_text_out(count, length, place):
    parts = [part(f"{number:05} {LETTER[:length]}") for number in range(count)]
    parts.insert(int(count * place), encoded(ADVERT))
    assert ADVERT in text(multipart("mixed", *parts))


def test_attachment_names():
    mail = multipart(
        "mixed",
        part("", 'application/pdf; name="=?gbk?B?t6LGsQ==?=.pdf"'),
        part("", "image/png", "Content-Disposition: inline; filename*=utf-8''%E5%9B%BE.png"),
        *[attached("", "application/zip", "x" * 500 + ".zip")] * 100,
    )
    names = read_mail(mail.encode()).attachments
    assert names[:3] == ("发票.pdf", "图.png", "x" * (MAX_NAME - 4) + ".zip")
    assert len(names) == 102


FOOTER = "_______________\nUsers mailing list\nhttp://lists.example.org/users"
ENGLISH = "Cheap watches, best prices. Order today and save more than you ever thought."


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (ADVERT, ADVERT),
        (ENGLISH, ENGLISH),
        ("Hello\n" + ENGLISH, "Hello\n" + ENGLISH),
        ("Buy now!", "Buy now!"),
        *[
            (b64(whole) + gap + FOOTER, f"{whole}\n{FOOTER}")
            for whole in (ADVERT, ADVERT + "a", ADVERT + "ab", "Hi!")
            for gap in ("", "\n")
        ],
        (b64(ADVERT) + "本邮件由列表发出", f"{ADVERT}\n本邮件由列表发出"),
        (b64(ADVERT + "a").rstrip("=\n"), ADVERT + "a"),
        (b64("a") + b64("bc") + b64(ADVERT), "abc" + ADVERT),
        (" ".join(b64("发票优惠")), "发票优惠"),
        ("!*".join(b64(ADVERT)), ADVERT),
    ],
)
def test_base64_that_is_not_quite(body, expected):
    assert text(part(body, "text/plain", "Content-Transfer-Encoding: base64")) == expected


def test_quoted_printable_that_is_not_quite():
    body = "1 = 1, a=  \nb, =e5=8f=91 =ZZ"
    mail = part(body, "text/plain", "Content-Transfer-Encoding: quoted-printable")
    assert text(mail) == "1 = 1, ab, 发 =ZZ"


@given(st.binary(min_size=1, max_size=9).map(lambda data: data.replace(b"\r", b"=")))
def test_long_bodies_are_decoded_across_windows(unit):
    data = unit * (2 * WINDOW // len(unit))
    assert undo_transfer(base64.encodebytes(data), "base64", Budget()) == [data]
    assert undo_transfer(quopri.encodestring(data), "quoted-printable", Budget()) == [data]
