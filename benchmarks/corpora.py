"""The labelled corpora, out of a folder that is not part of the project.

docs/accuracy.md lists the files. One that is missing or damaged raises `InputError`.
"""

import base64
import re
from pathlib import Path
from typing import NamedTuple

from filterd.config import MailSettings
from filterd.learning.sources.inputs import Inputs, gather
from filterd.learning.sources.mailstore import mails
from filterd.message import LABELS, Channel, Document, Example, Label
from filterd.text.mail.document import read_mail
from filterd.text.mail.headers import header_end, split_fields

TWO_CLASS = ("sms-zh", "short-zh", "mail-zh", "sms-en", "mail-en")

# What servers and mail readers add on the way. Ham and spam were collected at different sites,
# so these give the label away.
_TRACE = re.compile(
    rb"(x-)?(received.*|return-path|delivered-to|delivery-.*|envelope-.*|status|keywords|uidl?"
    rb"|original.*|apparently-to|authentication-.*|spam.*|virus.*|mailscanner.*|mime-autoconverted"
    rb"|mdaemon-.*|egroups-return)"
)


class Sample(NamedTuple):
    label: Label
    content: bytes | str
    """A raw mail, or the text of an SMS."""

    def example(self) -> Example:
        content = self.content
        document = Document(content) if isinstance(content, str) else read_mail(content)
        return Example(document, self.label)

    def as_mail(self) -> bytes:
        """For filters that read nothing else."""
        if isinstance(self.content, bytes):
            return self.content
        return (
            b"MIME-Version: 1.0\nContent-Type: text/plain; charset=utf-8\n"
            b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(self.content.encode())
        )


def channel_of(name: str) -> Channel:
    return "mail" if name.startswith("mail-") else "sms"


def load(folder: Path, name: str, *, trace: bool = True) -> list[Sample]:
    """NAME.tsv in its own order, or NAME-ham.mbox.gz and then NAME-spam.mbox.gz."""
    settings = MailSettings()
    if channel_of(name) == "sms":
        examples = gather(Inputs([str(folder / f"{name}.tsv")]), settings)["sms"]
        return [Sample(example.label, example.document.text) for example in examples]
    return [
        Sample(label, raw if trace else without_trace(raw))
        for label in LABELS
        for _, raw in mails(str(folder / f"{name}-{label}.mbox.gz"), settings.max_bytes)
    ]


def without_trace(raw: bytes) -> bytes:
    kept = (field for field in split_fields(raw) if not _TRACE.fullmatch(field.name))
    return b"".join(raw[field.start : field.end] for field in kept) + raw[header_end(raw) :]
