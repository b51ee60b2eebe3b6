"""What is delivered, through the proxy, a real Postfix with the milter, and the real spamc."""

import re
import subprocess
from base64 import b64encode
from email import message_from_bytes, policy

import dkim
import pytest

from filterd.gateways.mail.refusals import MAX_FOREIGN_MARKS
from filterd.text.mail.document import read_mail
from tests.harness import program
from tests.mail.doors import spamc, split_marks, through
from tests.mail.samples import HAM, HAM_TEXT, HELD, SPAM, SPAM_TEXT, mail

pytestmark = through("smtp", "milter", "spamd")


def score(delivered):
    return float(re.search(rb"score=(\S+)", delivered)[1])


def word(data, charset=b"gbk"):
    return b"=?%s?B?%s?=" % (charset, b64encode(data))


def test_ham_and_spam_gain_our_fields_and_nothing_else_changes(door):
    marks, rest = split_marks(door.through(HAM))
    assert rest == HAM and list(marks) == ["X-Spam-Status"]
    assert re.fullmatch(r"No, score=\S+ required=2.20 action=pass reason=model", *marks.values())
    marks, rest = split_marks(door.through(SPAM))
    assert rest == SPAM and marks["X-Spam-Flag"] == "YES"
    assert marks["X-Spam-Status"].startswith("Yes, score=")
    assert len(f"X-Spam-Status: {marks['X-Spam-Status']}") <= 78


@pytest.mark.parametrize("text", [HAM_TEXT, SPAM_TEXT], ids=["ham", "spam"])
def test_forged_marks_are_removed_and_are_no_evidence(door, text):
    kept = b"X-Spammer: kept\r\n"
    forged = (
        b"x-spam-status: No\r\nX-SPAM-FLAG: YES\r\n"
        + kept
        + b"X-Spam-STATUS: No,\r\n\tscore=-9\r\n"
        b"X-Spam-Level: \r\nX-Spam-Status\t: No\r\nX-Filterd-Status: Observed\r\n"
    )
    clean = door.through(mail(text, extra=kept))
    assert door.through(b"X-Spam-Flag: NO\r\n" + mail(text, extra=forged)) == clean


def test_marks_quoted_in_the_body_stay(door):
    quoting = mail(f"{HAM_TEXT}\r\nX-Spam-Flag: YES")
    assert split_marks(door.through(quoting))[1] == quoting


@pytest.mark.parametrize(
    "odd",
    [
        mail(HAM_TEXT, b"Subject: " + "会议通知".encode("gbk") + b"\r\n"),
        mail(HAM_TEXT, extra=b"References: " + b"<a@b.test>" * 300 + b"\r\n"),
        mail("<p>" + "<b>hello</b> " * 8000 + "</p>"),
        mail(HAM_TEXT, b"Subject:no space\r\nX-Wide:   spaces  \r\nX-Fold: a\r\n\t b\r\n"),
        mail(f".\r\n..\r\n.{HAM_TEXT}\r\n\r\n\r\n"),
        b'Message-ID: <>\r\nFrom: "\r\nTo: a@\r\n\r\nhello\r\n',
    ],
    ids=["gbk-subject", "long-field", "long-line", "spacing", "dots", "broken-addresses"],
)
def test_odd_mail_gets_a_verdict_and_is_delivered_unchanged(door, odd):
    marks, rest = split_marks(door.through(odd))
    assert rest == odd and marks["X-Spam-Status"].endswith("reason=model")


def test_the_charset_does_not_change_the_score(door):
    def labelled(codec, label, subject):
        raw = mail(f"{SPAM_TEXT}朱镕基發票", b"Subject: " + subject + b"\r\n", charset=codec)
        return raw.replace(b"charset=" + codec.encode(), b"charset=" + label)

    gbk = "发票优惠".encode("gbk")
    labels = (b"gb2312", b"x-gbk", b"cp936", b"gb_2312-80", b"unknown-8bit", b"iso-8859-1")
    variants = [labelled("gbk", label, word(gbk)) for label in labels]
    variants += [
        labelled("utf-8", b"us-ascii", word(gbk)),
        labelled("gbk", b"gbk", gbk),
        labelled("gbk", b"gbk", gbk).replace(b"; charset=gbk", b""),
        labelled("gbk", b"gbk", word(gbk[:3]) + b"\r\n " + word(gbk[3:])),
    ]
    expected = score(door.through(labelled("utf-8", b"utf-8", "发票优惠".encode())))
    assert [score(door.through(variant)) for variant in variants] == [expected] * len(variants)


def test_big5_scores_as_utf_8_does(door):
    text = "本公司有多餘的發票可以優惠代開，歡迎來電洽談"
    big5, utf8 = (door.through(mail(text, charset=charset)) for charset in ("big5", "utf-8"))
    assert score(big5) == score(utf8)


def _mime(kind, body, encoding=b"8bit"):
    head = b"Subject: hello\r\nContent-Type: %s\r\nContent-Transfer-Encoding: %s\r\n\r\n"
    return head % (kind, encoding) + body + b"\r\n"


_MIXED, _TEXT = b"multipart/mixed; boundary=b", SPAM_TEXT.encode()
_ATTACHMENT = _mime(b"application/zip", (b"QUJD" * 19 + b"\r\n") * 9000, b"base64")


@pytest.mark.parametrize(
    "wrapped",
    [
        _mime(_MIXED, _TEXT),
        _mime(b"text/plain", _TEXT, b"base64"),
        _mime(b"text/plain", b64encode(_TEXT) + b"\r\n-- \r\nThe list's footer", b"base64"),
        _mime(b"message/rfc822", SPAM),
        _mime(_MIXED, b"--b\r\n%s--b\r\n%s--b--" % (_ATTACHMENT, SPAM)),
        _mime(b"text/html", SPAM_TEXT.encode("ascii", "xmlcharrefreplace")),
    ],
    ids=["boundary", "base64", "footer", "forwarded", "attachment", "entities"],
)
def test_wrapped_spam_is_tagged(door, wrapped):
    assert split_marks(door.through(wrapped))[0]["X-Spam-Flag"] == "YES"


def test_ten_characters_are_enough_to_score(door):
    advert, note = (
        door.through(mail(text, b"")) for text in ("可优惠代开增值税发票", HAM_TEXT[:10])
    )
    assert score(advert) > score(note) + 1


def test_a_dkim_signature_survives_tagging(door):
    def openssl(*words, key=None):
        command = [program("openssl", "openssl"), *words]
        return subprocess.run(command, input=key, capture_output=True, check=True).stdout

    key = openssl("genrsa", "-traditional", "1024")
    record = b"v=DKIM1; p=" + b64encode(openssl("rsa", "-pubout", "-outform", "DER", key=key))
    signed = dkim.sign(SPAM, b"s", b"client.test", key, canonicalize=(b"simple", b"simple")) + SPAM
    delivered = door.through(signed)
    assert delivered.startswith(b"X-Spam-Flag: YES\r\n")
    assert dkim.verify(delivered, dnsfunc=lambda *_, **__: record)
    assert not dkim.verify(delivered.replace(b"hello", b"hi"), dnsfunc=lambda *_, **__: record)


@pytest.mark.parametrize("tag", ["[SPAM]", "【疑似垃圾邮件，请勿轻信其中内容】"])
def test_a_subject_is_tagged_once(door, tag):
    folded = word("代开".encode("gbk")) + b"\r\n " + word("发票".encode("gbk"))
    subjects = {
        b"Subject: offer\r\n": "offer",
        b"SUBJECT:" + folded + b"\r\n": "代开发票",
        b"Subject:\r\n " + folded + b"\r\n": "代开发票",
        b"Subject:\r\n": "",
        b"": "",
    }
    with door.configured(mail={"subject_tag": tag}):
        for field, text in subjects.items():
            original = mail(SPAM_TEXT, field)
            delivered = door.through(original)
            parsed = message_from_bytes(delivered, policy=policy.default)
            assert parsed.get_all("Subject") == [f"{tag} {text}".strip()]
            assert parsed.get_all("X-Spam-Flag") == ["YES"]
            assert delivered.partition(b"\r\n\r\n")[0].isascii()
            # The delivered copy is the same example, with the same score, and gets no second tag.
            assert read_mail(delivered, tag).identity() == read_mail(original, tag).identity()
            assert door.through(delivered) == delivered
        assert split_marks(door.through(HAM))[1] == HAM


def test_observing_changes_no_delivery(door):
    with door.configured(mail={"observe": True, "subject_tag": "[SPAM]", "on_spam": "reject"}):
        for action, sent in (("pass", HAM), ("tag", SPAM), ("quarantine", HELD)):
            sent = b"X-Spam-Level: ***\r\n" + sent
            marks, rest = split_marks(door.through(sent))
            assert rest == sent and list(marks) == ["X-Filterd-Status"]
            assert f" action={action} " in marks["X-Filterd-Status"]
    assert door.site.held() == []


def test_a_flood_of_forged_marks_is_refused(door):
    flood = b"X-Spam-Flag: NO\r\n" * MAX_FOREIGN_MARKS
    assert door.through(flood + HAM) == door.through(HAM)
    flood += b"X-Spam-Flag: NO\r\n" + HAM
    if door.kind == "spamd":
        assert spamc(door.site, mail=flood).returncode
    else:
        assert door.send(flood).startswith("552 5.3.4 The header has more than")
        door.arrived(0)
    assert "X-Spam fields" in door.site.events("refused")[-1]["cause"]
