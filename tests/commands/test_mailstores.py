"""Mail comes out of each kind of store whole, in order, and with nothing that is not mail."""

import gzip
import io
import mailbox
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.config import MailSettings
from filterd.errors import InputError
from filterd.learning.sources import mailstore
from filterd.learning.sources.files import Source
from filterd.learning.sources.inputs import Inputs, gather

SEPARATOR = b"From a@example.org Mon Apr 25 10:00:00 2005\n"


def mail(subject, body=b"text\n"):
    return b"From: a@example.org\nSubject: %s\n\n%s" % (subject.encode(), body)


def subjects(path, notes=None):
    found = gather(Inputs(ham=[str(path)]), MailSettings(), note=(notes or [None]).append)
    assert list(found) == ["mail"]
    return [example.document.subject for example in found["mail"]]


class Trickle(io.BytesIO):
    def read1(self, size):
        return super().read1(min(size, self.step))


def split(data, step=1 << 20, limit=1 << 20):
    stream = Trickle(data)
    stream.step = step
    return [mail.raw for mail in mailstore.split(Source("box", stream), limit)]


LINES = st.sampled_from([SEPARATOR, b">" + SEPARATOR, b"\n", b"From me\n", b"\xb7\xa2\xc6\xb1\n"])


@given(st.lists(st.lists(LINES).map(b"".join), min_size=1), st.sampled_from([7, 100, 5000]))
def test_mboxrd_gives_back_each_mail_however_it_is_cut(bodies, step):
    # The first mail outgrows the head of the file, so that the rest comes in pieces.
    mails = [mail("long", b"line\n" * 13_100), *(mail("short", body) for body in bodies)]
    box = b"".join(SEPARATOR + re.sub(rb"(?m)^(>*From )", rb">\1", raw) + b"\n" for raw in mails)
    assert split(box, step) == mails


def test_an_unquoted_from_line_in_a_body_does_not_cut_the_mail():
    body = b"hello\n\nFrom now on see\nhttp://example.org\n"
    box = SEPARATOR + mail("a", body) + b"\nFrom MAILER-DAEMON\n" + mail("b")
    assert split(box) == [mail("a", body), mail("b")]
    assert split(box.replace(b"\n", b"\r\n"))[0] == mail("a", body).replace(b"\n", b"\r\n")


@pytest.mark.parametrize("start", [b"", SEPARATOR + mail("small") + SEPARATOR])
def test_an_oversized_mail_is_refused(start):
    with pytest.raises(InputError, match=r"mail\.max_megabytes"):
        split(start + mail("big", b"line\n" * 100_000), limit=100_000)


def test_a_gzipped_mbox_from_another_writer(tmp_path):
    box = mailbox.mbox(tmp_path / "box")
    for subject in "ab":
        box.add(mail(subject))
    box.close()
    (tmp_path / "packed").write_bytes(gzip.compress((tmp_path / "box").read_bytes()))
    assert subjects(tmp_path / "box") == subjects(tmp_path / "packed") == ["a", "b"]


def test_a_maildir_leaves_out_its_junk_folder_drafts_and_indexes(tmp_path):
    box = mailbox.Maildir(tmp_path / "Maildir")
    box.add(b"Subject: wanted\n")
    box.add_folder("Junk").add(mail("junk"))
    (tmp_path / "Maildir/tmp/half").write_bytes(mail("half written"))
    (tmp_path / "Maildir/dovecot-uidlist").write_text("3 V1 N2\n")
    assert subjects(tmp_path / "Maildir") == ["wanted"]
    assert subjects(tmp_path / "Maildir/.Junk") == ["junk"]


def test_a_folder_of_mail(tmp_path):
    (tmp_path / "deeper").mkdir()
    (tmp_path / "deeper/loop").symlink_to(tmp_path)
    (tmp_path / "deeper/2").write_bytes(mail("b"))
    (tmp_path / "1.EML").write_bytes(b"\xef\xbb\xbf" + mail("a"))
    (tmp_path / "Inbox.msf").write_text("an index\n")
    notes = ["notes"]
    assert subjects(tmp_path, notes) == ["a", "b"]
    assert "Inbox.msf: left out" in notes[1]


def test_a_folder_of_text_files(tmp_path):
    (tmp_path / "1.txt").write_text("one\ntwo\n")
    notes = []
    found = gather(Inputs(ham=[str(tmp_path)]), MailSettings(), note=notes.append)
    assert [example.document.text for example in found["sms"]] == ["one", "two"]
    assert "--channel mail" in notes[0]
    found = gather(Inputs(ham=[str(tmp_path)], channel="mail"), MailSettings())
    assert [example.document.text for example in found["mail"]] == ["one\ntwo"]
    (tmp_path / "1.txt").write_text("Subject: one\ntwo\n")
    assert subjects(tmp_path) == ["one"]


def test_arrival_trusts_the_server_before_the_sender():
    date = b"Date: Thu, 1 Jan 1970 00:00:07 +0000\n"
    assert mailstore.arrival(b"Received: by a; 1 Jan 1970 08:01:00 +0800\n" + date) == 60
    assert mailstore.arrival(b"Received: by a\n" + date) == 7
    assert mailstore.arrival(b"Date: soon\n") is None
