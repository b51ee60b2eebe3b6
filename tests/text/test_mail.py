import base64
import quopri
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.message import GTUBE
from filterd.text.bounds import Budget
from filterd.text.mail.document import MAX_HEADER, read_mail
from filterd.text.visible import MAX_TEXT, Visible
from fuzz.mime import WORDS, check
from tests.attacks.costly import ADVERT, hostile_mails
from tests.harness import corpora
from tests.text.reference import difference, mails

TEXT = "朱镕基的發票：本公司代开各类发票，价格优惠。"
MAIL = b"""From: "Li, Lei" <li@example.org>
To: han@example.net
Reply-To: sales@example.com
Subject: =?gb2312?B?t6LGsQ==?=
X-Mailer: Foxmail
 7.2
Content-Type: text/plain; charset=utf-8

Hello,

  two   lines.
"""


def test_a_plain_mail():
    document = read_mail(MAIL)
    assert document.text == "Hello,\ntwo lines."
    assert (document.subject, document.sender) == ("发票", "Li, Lei <li@example.org>")
    assert dict(document.headers) == {
        "content-type": "text/plain",
        "reply-to": "sales@example.com",
        "x-mailer": "Foxmail 7.2",
    }


@pytest.mark.parametrize("media", [b"text/plain", b"text/html"])
@pytest.mark.parametrize(
    ("transfer", "encode"),
    [(b"8bit", bytes), (b"base64", base64.encodebytes), (b"Quoted-Printable", quopri.encodestring)],
)
@pytest.mark.parametrize(
    ("codec", "label"),
    [
        *[("gbk", name) for name in (b"gb2312", b"x-gbk", b"cp936", b"gb_2312-80")],
        *[("gbk", name) for name in (b"unknown-8bit", b"iso-8859-1", b"")],
        ("utf-8", b"us-ascii"),
        ("utf-16", b"utf-16"),
    ],
)
def test_one_text_however_it_is_encoded(media, transfer, encode, codec, label):
    head = b"Content-Type: %s; charset=%s\nContent-Transfer-Encoding: %s\n\n"
    assert read_mail(head % (media, label, transfer) + encode(TEXT.encode(codec))).text == TEXT


def test_a_utf16_body_leaves_the_header_as_it_is():
    head = "Subject: hi 发票\nContent-Type: text/plain; charset=utf-16be\n"
    body = base64.encodebytes(TEXT.encode("utf-16be"))
    document = read_mail(head.encode() + b"Content-Transfer-Encoding: base64\n\n" + body)
    assert (document.subject, document.text) == ("hi 发票", TEXT)


def test_big5():
    raw = "Subject: 發票\nContent-Type: text/plain; charset=big5\n\n代開發票".encode("big5")
    assert (read_mail(raw).subject, read_mail(raw).text) == ("發票", "代開發票")


@pytest.mark.parametrize(
    "subject", [b"=?gbk?B?t6LG?=\n =?gbk?B?sdPFu90=?=", "发票优惠".encode("gbk")]
)
def test_a_gbk_subject_cut_in_two_or_bare(subject):
    assert read_mail(b"Subject: " + subject + b"\n\nx").subject == "发票优惠"


@pytest.mark.parametrize("field", [b"Message-ID: <>", b'From: "', b"To: a@", b"Content-Type: ;;"])
def test_broken_fields(field):
    document = read_mail(field + b"\nSubject: s\n\nbody")
    assert (document.subject, document.text) == ("s", "body")


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        (b"", ""),
        (b"Subject: only", ""),
        (b"no header at all", "no header at all"),
        (b"Subject: s\nno empty line first", "no empty line first"),
        (b"\xef\xbb\xbfSubject: s\n\nsaved by Notepad", "saved by Notepad"),
        ("\n代开发票请加微信咨询".encode("gbk"), "代开发票请加微信咨询"),
    ],
)
def test_the_least_of_mails(raw, text):
    assert read_mail(raw).text == text


def test_the_delivered_copy_reads_as_the_original():
    added = (
        b"From li@example.org Mon Apr 25 10:00:00 2005\nReturn-Path: <li@example.org>\n"
        b"Delivered-To: han@example.net\nReceived: from a\n\tby b; today\nX-Spam-Flag: YES\n"
        b"x-spam-status: Yes\nX-Filterd-Id: 1\nAuthentication-Results: b; none\nStatus: RO\n"
        b"Date: Mon, 25 Apr 2005 10:00:00 +0800\nMessage-ID: <1@b>\nSender: li@b\n"
    )
    delivered = (added + MAIL.replace(b"Subject:", b"Subject: [SPAM]") + b"\n\n").replace(
        b"\n", b"\r\n"
    )
    assert read_mail(delivered, "[SPAM]") == read_mail(MAIL)


@pytest.mark.parametrize(
    "sender", [b"Li Lei<li@a.org>", b'"Li Lei"\n\t<li@a.org>', b"Li  Lei < li@a.org >"]
)
def test_a_sender_that_a_server_respaced(sender):
    assert read_mail(b"From: " + sender).sender == "Li Lei <li@a.org>"


@pytest.mark.parametrize(
    ("subject", "tag", "left"),
    [
        ("[SPAM] hi", "[SPAM]", "hi"),
        ("[SPAM]", "[SPAM]", ""),
        ("[SPAM]hi", "[SPAM]", "hi"),
        ("Re: [SPAM] hi", "[SPAM]", "Re: hi"),
        ("[SPAM] hi", "", "hi"),
        ("=?utf-8?B?W+Weg+Wcvl0g?= =?gbk?B?t6LGsQ==?=", "[垃圾]", "发票"),
    ],
)
def test_our_tag_is_taken_off(subject, tag, left):
    assert read_mail(f"Subject: {subject}".encode(), tag).subject == left


@pytest.mark.parametrize(
    "raw",
    [
        f"\n{GTUBE}".encode(),
        f"Content-Type: text/html\n\n<p>{GTUBE}</p>".encode(),
        b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(GTUBE.encode()),
        f"Content-Transfer-Encoding: base64\n\n{GTUBE}".encode(),
        f"Content-Transfer-Encoding: quoted-printable\n\n{GTUBE[:9]}=\n{GTUBE[9:]}".encode(),
    ],
)
def test_gtube_survives(raw):
    document = read_mail(f"Subject: {GTUBE}\n".encode() + raw)
    assert document.text == document.subject == GTUBE


@pytest.mark.parametrize("blank", list(" \n\t\0\xa0\xad\u200b\u2800\u3000\u3164\ufeff\U000e0020"))
def test_padding_pushes_nothing_out(blank):
    assert read_mail(f"\n{(blank + ' ') * 100_000}{TEXT}".encode()).text == TEXT


def test_lengths_are_limited():
    long = b"x" * 50_000
    head = b"Subject:%s\nFrom:%s <a@b>\nX-Mailer:%s\n\n" % ((long,) * 3)
    assert not read_mail(head + b"x" * MAX_TEXT).overgrown
    document = read_mail(head + b"x" * (MAX_TEXT + 1))
    assert (len(document.text), document.overgrown) == (MAX_TEXT, True)
    assert {len(document.subject), len(document.sender), len(document.headers[0][1])} == {
        MAX_HEADER
    }
    assert document.sender.endswith("<a@b>")


@given(st.lists(st.text("a发 \n\t\r\0\x1f\xa0\u200b", max_size=6)))
def test_tidying_equals_a_plain_reference_however_the_text_is_cut(pieces):
    lines = "".join(pieces).replace("\0", "").replace("\u200b", "").splitlines()
    visible = Visible()
    for piece in pieces:
        visible.add(piece)
    assert visible.text(Budget()) == "\n".join(
        " ".join(line.split()) for line in lines if line.strip()
    )


@given(st.lists(st.sampled_from(WORDS) | st.binary(max_size=6), max_size=60))
def test_any_bytes_keep_the_promises(pieces):
    check(b"".join(pieces))


HOSTILE = hostile_mails(1_000_000)
OVERGROWN = {
    "all parts",
    "base64 padded on each line",
    "HTML, all tags",
    "HTML, unclosed",
    "HTML, stray end tags",
    "HTML, all styles",
    "style block",
    "invitation",
    "signed",
    "HTML, Outlook comments",
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_mail_is_read(name):
    document = read_mail(HOSTILE[name]())
    assert ADVERT in document.text or name in ("all parts", "invitation")
    assert document.overgrown == (name in OVERGROWN)


@pytest.mark.parametrize(("corpus", "least_share"), [("mail-zh", 0.999), ("mail-en", 0.97)])
def test_an_independent_parser_agrees_on_the_corpora(corpus, least_share):
    raws = mails(corpora(), corpus)
    assert not any(read_mail(raw).overgrown for raw in raws)
    kinds = Counter(map(difference, raws))
    assert kinds["unexplained"] == 0
    assert kinds["hidden text set apart"] <= 0.01 * kinds.total()
    assert kinds["none"] >= least_share * kinds.total() > 0
