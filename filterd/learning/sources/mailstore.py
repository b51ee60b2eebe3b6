"""Raw mails out of a .eml file, an mbox (RFC 4155, with mboxrd quoting), a Maildir or a folder.

A mail larger than the gateways would take raises `InputError`.
"""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filterd.errors import InputError
from filterd.learning.sources.files import STANDARD_INPUT, Source, opened
from filterd.text.mail.headers import first_values, header_end, header_start, split_fields

# Some writers leave "From " in a body unquoted, so a separator must also have a time of day, or
# nothing after its sender and a header field on the next line.
_FROM_LINE = rb"From (?:[^\n]{0,300}? \d\d?:\d\d[^\n]{0,60}\n|\S{0,300} *\r?\n(?=[\w-]{1,80}: ))"
_FIRST = re.compile(rb"(?:%s)?\s*%s" % (codecs.BOM_UTF8, _FROM_LINE))
_SEPARATOR = re.compile(rb"\n" + _FROM_LINE)
_LONGEST_SEPARATOR = 512
_QUOTED = re.compile(rb"\n>(>*From )")
_MAIL_FIELDS = frozenset(
    b"from to subject date received return-path message-id mime-version content-type".split()
)
_TOO_BIG = "raise mail.max_megabytes to read it"


def is_mail(source: Source) -> bool:
    head = source.fill_head()
    if source.suffix == ".eml" or _FIRST.match(head):
        return True
    names = [field.name for field in split_fields(head, header_start(head))]
    # A list of SMS may well open with "From: Mum" or "Date: Friday", so one field is not enough.
    return len(_MAIL_FIELDS.intersection(names)) > 1 or names.count(b"subject") == 1


def in_maildir(file: str) -> bool:
    folder = Path(file).parent
    return folder.name in ("cur", "new") and _is_maildir(folder.parent)


def _is_maildir(folder: Path) -> bool:
    return (folder / "cur").is_dir() and (folder / "new").is_dir()


def files(path: str) -> Iterator[str]:
    """`path` itself, or the files under it in order of name.

    Hidden ones are left out, which keeps a Maildir's .Junk and .Trash apart from its inbox.
    """
    folder = Path(path)
    if path == STANDARD_INPUT or not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir can raise)
        yield path
        return
    try:
        entries = sorted(folder.iterdir())
        maildir = _is_maildir(folder)
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_file():
                # What lies beside cur and new is the mail server's own index.
                if not maildir:
                    yield str(entry)
            elif entry.is_dir() and not (maildir and entry.name == "tmp"):
                yield from () if _leads_back(entry) else files(str(entry))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(folder.samefile(above) for above in folder.parents)


def split(source: Source, max_bytes: int) -> Iterator[tuple[str, bytes]]:
    """Each mail of one file, with a name that finds it again."""
    first = _FIRST.match(source.fill_head())
    if not first:
        yield source.name, source.whole(max_bytes, _TOO_BIG)
        return
    pending, start, searched, number = bytearray(), first.end(), first.end() - 1, 1

    def take(end: int) -> tuple[str, bytes]:
        if end - start > max_bytes:
            raise source.error(f"mail {number} is over {max_bytes / 2**20:g} MB; {_TOO_BIG}")
        raw = bytes(pending[start:end])
        # The empty line before a separator belongs to the mailbox.
        raw = raw[:-2] if raw.endswith(b"\n\r\n") else raw[:-1] if raw.endswith(b"\n\n") else raw
        return f"{source.name}#{number}", _QUOTED.sub(rb"\n\1", raw)

    for block in source.blocks():
        pending += block
        while separator := _SEPARATOR.search(pending, searched):
            yield take(separator.start() + 1)
            start, searched, number = separator.end(), separator.end() - 1, number + 1
        searched = max(searched, len(pending) - _LONGEST_SEPARATOR)
        if searched - start > max_bytes:
            take(searched)
        done = min(start, searched)
        del pending[:done]
        start, searched = start - done, searched - done
    yield take(len(pending))


def mails(path: str, max_bytes: int) -> Iterator[tuple[str, bytes]]:
    """Take every file for mail, whatever it looks like. An empty file is an empty mailbox."""
    for file in files(path):
        with opened(file) as source:
            if source.head:
                yield from split(source, max_bytes)


def arrival(raw: bytes) -> float | None:
    """By the last server's Received field (RFC 5321 4.4), as spam often forges its Date."""
    from email.utils import parsedate_to_datetime

    start = header_start(raw)
    values = first_values(raw, start, header_end(raw, start), frozenset((b"received", b"date")))
    for written in (values.get(b"received", b"").rpartition(b";")[2], values.get(b"date", b"")):
        with suppress(ValueError, OverflowError):
            return parsedate_to_datetime(written.decode("latin-1")).timestamp()
    return None
