"""A raw mail as its reader would see it."""

import email

from filterd.message import Document
from filterd.text.charset import decode
from filterd.text.headers import decode_value, first_values, header_end, header_start
from filterd.text.visible import tidy


def read_mail(raw: bytes, subject_tag: str = "") -> Document:
    raw = raw.replace(b"\r\n", b"\n")
    start = header_start(raw)
    values = first_values(raw, start, header_end(raw, start), frozenset((b"from", b"subject")))
    subject = decode_value(values.get(b"subject", b""))
    if subject_tag:
        subject = f"{subject} ".removeprefix(f"{subject_tag} ").strip()
    texts = [
        decode(body, part.get_content_charset(""))
        for part in email.message_from_bytes(raw[start:]).walk()
        if part.get_content_maintype() == "text"
        and isinstance(body := part.get_payload(decode=True), bytes)
    ]
    return Document(tidy(["\n".join(texts)]), subject, decode_value(values.get(b"from", b"")))
