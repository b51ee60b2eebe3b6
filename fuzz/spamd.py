"""Fuzz spamd's wire format and the header edits.

    python -m fuzz spamd -max_total_time=180 [FOLDER]

An input fails if it raises anything but a refusal, or breaks a promise in `check`.
"""

from filterd.config import MailSettings
from filterd.errors import InputError, ProtocolError
from filterd.gateways.mail.headers import edited, header_edits
from filterd.gateways.mail.spamd import wire
from filterd.pipeline.spool import Spool
from filterd.policy.costs import USUAL
from filterd.policy.decide import MODEL, Decision
from filterd.policy.outcome import Outcome
from filterd.policy.policies import Policy
from filterd.text.mail.headers import header_end, header_start, split_fields

MAX_BYTES = 2000
_TAGGED = Decision("tag", "deliver", MODEL, 3, Policy("", MailSettings(), USUAL))
SPAM = Outcome("deliver", _TAGGED, [_TAGGED]), MailSettings(subject_tag="[垃圾]")
MAIL_WORDS = [
    *(b"\n", b"\r\n", b"\r", b" ", b"\t", b"\0", b":", b"\xef\xbb\xbf", b"From a\n", b"\nA: b"),
    *(b"\nSubject:", b"\nX-Spam-Flag:", b"\nx-spam-", b"=?gbk?B?t6LGsQ==?=", b"=?", b"?="),
]
WORDS = [
    *MAIL_WORDS,
    *(
        b"%s SPAMC/1.5\r\n" % name
        for name in (b"PING", b"HEADERS", b"PROCESS", b"TELL", b"SYMBOLS")
    ),
    *(
        b"Content-length: 9\r\n",
        b"Compress: zlib\r\n",
        b"Set: local\r\n",
        b"Message-class: ham\r\n",
    ),
    b"\r\nx\x9cK\x04\x00\x00b\x00b",
]


def check(data: bytes) -> None:
    """The input is tried as a request, and as a mail."""
    assert _reply(data, len(data) + 1) == _reply(data, 7)
    _check_edits(data)


def _reply(data: bytes, size: int) -> bytes | None:
    reader = wire.Reader(Spool(), MAX_BYTES)
    try:
        requests = (reader.receive(data[at : at + size]) for at in range(0, len(data), size))
        request = next(filter(None, requests), None) or reader.end()
        assert len(request.mail) <= MAX_BYTES
        if request.command == b"TELL":
            return wire.told(wire.lesson(request), True)
        return wire.answer(request, *SPAM)
    except (ProtocolError, InputError):
        return None


def _check_edits(mail: bytes) -> None:
    marked = edited(mail, header_edits(mail, *SPAM))
    names = [field.name for field in split_fields(marked, header_start(marked))]
    assert [name for name in names if name.startswith(b"x-spam-")] == [
        b"x-spam-flag",
        b"x-spam-status",
    ]
    assert b"subject" in names
    assert marked.endswith(mail[header_end(mail, header_start(mail)) :])
    again = header_edits(marked, *SPAM)
    assert not again.subject and len(again.added) == 2
