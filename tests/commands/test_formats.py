"""A file gives its messages, or is refused with its name, its format and the way to convert it."""

import bz2
import gzip
import lzma
import random

import pytest

from filterd.config import MailSettings
from filterd.errors import InputError
from filterd.learning.sources.files import zstd
from filterd.learning.sources.inputs import Inputs, gather

MAIL = b"From: a@example.org\nSubject: lunch\n\nAt noon?\nYes.\n"
SEPARATOR = b"From a@example.org Mon Apr 25 10:00:00 2005\n"
PLIST = b'<?xml version="1.0"?>\n<plist><dict><key>flags</key><integer>%d</integer></dict></plist>'


def emlx(flags):
    return b"%-10d\n%s%s" % (len(MAIL), MAIL, PLIST % flags)


def marked(field):
    return field + b"\n" + MAIL.replace(b"lunch", b"gone")


@pytest.fixture
def read(tmp_path):
    """Writes the files, and gives the documents under `path` and the notes."""

    def read(files, path="", label="ham", **options):
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(data)
        notes = []
        inputs = Inputs(**{label: [str(tmp_path / path)]}, **options)
        found = gather(inputs, MailSettings(), note=notes.append)
        return [each.document for own in found.values() for each in own], "\n".join(notes)

    return read


def shown(documents):
    return [(each.subject, each.text) for each in documents]


LUNCH = [("lunch", "At noon?\nYes.")]


@pytest.mark.parametrize("name", ["a", "a.eml", "cur/1:2,S"])
@pytest.mark.parametrize(
    "data",
    [
        MAIL.replace(b"\n", b"\r"),
        (SEPARATOR + MAIL).replace(b"\n", b"\r"),
        b"\r\n" + MAIL,
        emlx(1),
        emlx(1).replace(b"\n", b"\r\n"),
        *(module.compress(MAIL) for module in (gzip, bz2, lzma, zstd)),
    ],
    ids=range(9),
)
def test_a_mail_however_it_is_kept(read, data, name):
    assert shown(read({name: data, "new/.keep": b""} if "/" in name else {name: data})[0]) == LUNCH


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd])
def test_damaged_compression(read, module):
    with pytest.raises(InputError, match="data is damaged or cut short"):
        read({"a": module.compress(MAIL)[:-9]})


@pytest.mark.parametrize(
    "files",
    [
        *(
            {"box": SEPARATOR + marked(field) + b"\n" + SEPARATOR + b"X-Status: AF\n" + MAIL}
            for field in (
                b"X-Mozilla-Status: 0009",
                b"X-Mozilla-Status2: 00200000",
                b"X-Status: AD",
            )
        ),
        {"cur/1:2,ST": MAIL, "cur/2.T:2,S": b"X-Status: D\n" + MAIL, "new/.keep": b""},
        {"1.emlx": emlx(3), "2.emlx": emlx(1)},
    ],
    ids=range(5),
)
def test_deleted_mail_is_left_out(read, files):
    documents, notes = read(files)
    assert shown(documents) == LUNCH
    assert "left out 1 mail marked deleted" in notes


def test_an_index_is_not_taught_when_every_mail_is_deleted(read):
    assert read({"Inbox": SEPARATOR + marked(b"X-Mozilla-Status: 0008"), "log": b"a\n"})[0] == []


@pytest.mark.parametrize(
    "name",
    [
        *[
            "Junk",
            ".Junk",
            "INBOX.Spam",
            "Work/Trash",
            "Courrier_indésirable",
            "垃圾邮件",
            "已删除",
            "Спам",
        ],
        *("Deleted Items", "Junk E-mail", "Gel&APY-schte Elemente", "&V4NXPpCuTvY-", "ゴミ箱"),
        "휴지통",
    ],
)
def test_junk_and_trash_are_not_ham(read, name):
    other = marked(b"To: b@example.org")
    files = {"cur/1": MAIL, "new/.keep": b"", f"{name}/cur/2": other, f"{name}/new/.keep": b""}
    documents, notes = read(files)
    assert shown(documents) == LUNCH
    assert "named as junk or trash" in notes
    assert read({}, name)[0][0].subject == "gone"


def test_only_the_other_class_is_left_out(read):
    box = SEPARATOR + MAIL
    names = ["Inbox", "Not Spam", "Junkers", "spam.eml", "Junk", "Trash.sbd/Old"]
    assert len(read(dict.fromkeys(names, box))[0]) == 4
    assert len(read({}, label="spam")[0]) == 5


def test_takeout_spam_is_not_ham(read):
    box = SEPARATOR + marked(b"X-Gmail-Labels: Unread,Spam") + SEPARATOR + MAIL
    assert shown(read({"All": box})[0]) == LUNCH


@pytest.mark.parametrize(
    "lines",
    [
        b"From Monday we meet at 10:30 in room 4.\nThanks",
        b"From Monday 4 Jan 2027 at 10:30\nRoom: 4",
        b"From London\nTo: Paris\nDate: Friday",
        SEPARATOR + b"is what the log says",
    ],
)
def test_a_sentence_is_no_separator(read, lines):
    documents, _ = read({"box": SEPARATOR + MAIL + b"\n" + lines + b"\n\n" + SEPARATOR + MAIL})
    assert [each.text for each in documents] == [f"At noon?\nYes.\n{lines.decode()}", LUNCH[0][1]]


@pytest.mark.parametrize(("error", "count"), [(0, 2), (20, 3), (9000, 3)])
def test_content_length_keeps_a_pasted_mail_in_its_body(read, error, count):
    body = b"See:\n\n" + SEPARATOR + MAIL
    first = b"Subject: a\nContent-Length: %d\n\n%s\n" % (len(body) + error, body)
    assert len(read({"box": SEPARATOR + first + SEPARATOR + MAIL})[0]) == count


@pytest.mark.parametrize("media", [b"message/rfc822", b"text/plain"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_spamassassins_report_is_not_taught(read, media, end):
    wrapper = (
        b'Subject: *****SPAM***** lunch\nContent-Type: multipart/mixed; boundary="--=_1"\n\n'
        b"This is a multi-part message.\n\n----=_1\nContent-Type: text/plain\n\n"
        b"Spam detection software has identified this\n\n----=_1\n"
        b"Content-Type: %s; x-spam-type=original\n\n%s\n----=_1--\n\n" % (media, MAIL)
    )
    wrapped, plain = read({"1": wrapper.replace(b"\n", end), "2": MAIL}, label="spam")[0]
    assert wrapped == plain


@pytest.mark.parametrize("name", ["a", "a.eml", "a.txt", "cur/1"])
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"2 M1e C5f000000\n\x01\x02N 2C8\n" + MAIL, "mdbox.*doveadm"),
        (b"Dovecot-LZ4\r*\x9b\xc5", "LZ4.*doveadm"),
        (b"!BDN\x01", "PST.*readpst"),
        (b"\xd0\xcf\x11\xe0" + "__substg1.0_".encode("utf-16-le"), "msg.*msgconvert"),
        (b'<?xml version="1.0"?>\n<!-- a -->\n<smses>\n<sms body="a"/>', "SMS backup.*csv"),
        (b"%PDF-1.4\n1 0 obj\n", "PDF"),
        (b"\x89PNG\r\n\x1a\n", "image"),
        (b"SQLite format 3\0", "SQLite"),
        (b"\n<!DOCTYPE html>\n<p>hello", "HTML"),
        (b"<div>\nhello\n</div>\n", "markup"),
        (b"{\\rtf1 hello}", "RTF"),
        (b"BEGIN:VMSG\nDate:1\nSubject:hello\n", "vMessage"),
        ("<html>\nhello".encode("utf-16"), "HTML|UTF-16"),
        (MAIL.decode().encode("utf-16"), "UTF-16"),
        (b"ab\ncd\n" + random.Random(0).randbytes(500), "not text"),
    ],
    ids=range(15),
)
def test_other_formats_are_refused(read, name, data, words):
    for channel in (None, "mail"):
        with pytest.raises(InputError, match=f"{name}: is .*({words})"):
            read({name: data, "new/.keep": b""}, channel=channel)


def test_messages_that_resemble_a_format_are_read(read):
    for first in ("<#> 1234 is your code", '<a href="x">buy</a>', "From 9:30 we meet", "BMW sale"):
        assert len(read({"a.txt": f"{first}\nsecond\n".encode()})[0]) == 2


def test_a_document_beside_mail_is_named(read):
    documents, notes = read({"1.eml": MAIL, "2.pdf": b"%PDF-1.4\n"})
    assert shown(documents) == LUNCH
    assert "2.pdf: left out, as it is a PDF" in notes
