"""Measure the reading of mail: its speed, its cost on hostile input, and how its text differs from
an independent parser's (the standard library's `email`, with html5lib for HTML).

    python -m benchmarks.extraction speed CORPORA
    python -m benchmarks.extraction compare CORPORA
    python -m benchmarks.extraction hostile
"""

import base64
import email
import gzip
import re
import threading
import time
import tracemalloc
import warnings
from collections import Counter
from collections.abc import Callable
from email.message import Message
from functools import cache
from pathlib import Path

import click
import webencodings
from bs4 import BeautifulSoup

from filterd.classifier.model import Model, initial_model
from filterd.config import ClassifierSettings
from filterd.message import Document
from filterd.text.charset import decode
from filterd.text.mail.document import read_mail
from filterd.text.visible import MAX_TEXT, one_line

CORPORA = ("mail-zh", "mail-en")
ADVERT = "代开各类发票优惠"
BIG = 25_000_000

_SIGNED_START = "308006092a864886f70d010702a08030800201013100308006092a864886f70d010701a0802480"
"""Of opaque-signed S/MIME whose content comes in pieces."""

Decoder = Callable[[bytes, str], str]


def mails(folder: Path, corpus: str) -> list[bytes]:
    boxes = (gzip.decompress(path.read_bytes()) for path in sorted(folder.glob(f"{corpus}-*.gz")))
    return [mail for box in boxes for mail in re.split(rb"(?m)^(?=From )", box) if mail]


def difference(raw: bytes) -> str:
    """Why filterd's text is not the independent parser's. White space is not compared."""
    document = read_mail(raw)
    text = document.text
    ours = _squeeze(text)
    message = email.message_from_bytes(raw)

    def agrees(theirs: str) -> bool:
        return theirs == ours or (len(text) >= MAX_TEXT - 1 and theirs.startswith(ours))

    if agrees(_reference(message, _by_label)):
        return "none"
    theirs = _reference(message, decode)
    if agrees(theirs):
        labels = [part.get_content_charset("") for part in message.walk()]
        known = [label for label in labels if webencodings.lookup(label) and label != "us-ascii"]
        return "charset label overruled" if known else "no usable charset label"
    if Counter(theirs) == Counter(ours):
        return "same text in another order"
    if Counter(theirs) <= Counter(ours + _squeeze(document.asides)) and document.asides:
        return "hidden text set apart"
    if _is_within(theirs, ours):
        return "more text"
    # The standard library notes these defects while it decodes a part.
    if any("Base64" in type(each).__name__ for part in message.walk() for each in part.defects):
        return "damaged base64"
    return "unexplained"


def _by_label(data: bytes, label: str) -> str:
    encoding = webencodings.lookup(label) or webencodings.lookup("windows-1252")
    assert encoding
    return webencodings.decode(data, "gb18030" if encoding.name == "gbk" else encoding)[0]


def _reference(part: Message, decoder: Decoder) -> str:
    if part.is_multipart() and part.get_content_subtype() != "delivery-status":
        children = [child for child in part.get_payload() if isinstance(child, Message)]
        texts = [text for child in children if (text := _reference(child, decoder))]
        return "".join(texts[-1:] if part.get_content_subtype() == "alternative" else texts)
    data = part.get_payload(decode=True)
    shown = part.get_content_type() in ("text/plain", "text/html")
    if not shown or part.get_content_disposition() == "attachment" or not isinstance(data, bytes):
        return ""
    text = decoder(data, part.get_content_charset(""))
    if part.get_content_subtype() == "html":
        with warnings.catch_warnings(action="ignore"):
            page = BeautifulSoup(text, "html5lib")
        for element in page(["script", "style", "title", "iframe", "noframes", "noembed"]):
            element.decompose()
        text = page.get_text()
    return _squeeze(text)


def _squeeze(text: str) -> str:
    return one_line(text).replace(" ", "")


def _is_within(part: str, whole: str) -> bool:
    rest = iter(whole)
    return all(character in rest for character in part)


def hostile_mails(size: int = BIG) -> dict[str, Callable[[], bytes]]:
    """Mails of up to about `size` bytes that show `ADVERT`, each built to be costly to read."""
    advert = ADVERT.encode()
    encoded = b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(advert)
    html = b"Content-Type: text/html\n\n"
    mixed = b"Content-Type: multipart/mixed; boundary=b\n\n"
    last = b"\n--b\n" + encoded + b"--b--\n"

    def many(unit: str | bytes, share: int = 1) -> bytes:
        data = unit.encode() if isinstance(unit, str) else unit
        return data * (size // share // len(data))

    def numbered(unit: bytes, count: int = 0) -> bytes:
        return b"".join(unit % {b"n": n} for n in range(count or size // (len(unit) + 2)))

    def in_base64(data: bytes) -> bytes:
        return b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(data)

    level = b"Content-Type: multipart/alternative; boundary=b%(n)d\n\n--b%(n)d\n"
    return {
        "attachment": lambda: (
            mixed + b"--b\nContent-Type: image/png\n" + in_base64(bytes(size * 3 // 4)) + last
        ),
        "text": lambda: b"\n" + advert + many("很长的一封信。\n"),
        "text in base64": lambda: in_base64(advert + many("很长的一封信。\n", 4) * 3),
        "text in quoted-printable": lambda: (
            b"Content-Transfer-Encoding: quoted-printable\n\n" + advert + many("=41 b=\n")
        ),
        "base64 padded on each line": lambda: encoded + many("YQ==\n"),
        "empty lines": lambda: b"\n" + many("\n") + advert,
        "invisible characters": lambda: b"\n" + many("\u200b \0\n") + advert,
        "sparse text": lambda: b"\n" + advert + many("\0 " * 30 + "é"),
        "parts of sparse text": lambda: (
            mixed + many(b"\n--b\n\n" + (b"\0 " * 30 + "é".encode()) * 20_000) + last
        ),
        "parts of odd bytes": lambda: (
            mixed + many(b"\n--b\n\n" + (b"\xb7\xa2" * 20 + b" ") * 30) + last
        ),
        "HTML": lambda: html + advert + many("<p>A line of <b>text</b> here.</p>\n"),
        "HTML, all tags": lambda: html + many("<i></i>") + advert,
        "HTML, all entities": lambda: html + many("&nbsp;") + advert,
        "HTML, all hidden": lambda: html + b"<div hidden>" + many("decoy ") + b"</div>" + advert,
        "HTML, unclosed": lambda: html + many("<div><b>") + advert,
        "HTML, stray end tags": lambda: html + b"<b>" * 500 + many("</i>") + advert,
        "HTML, all styles": lambda: html + numbered(b'<i style="top:%(n)dpx"></i>') + advert,
        "HTML, all attributes": lambda: html + b"<i" + numbered(b" a%(n)x") + b">" + advert,
        "HTML, inline image": lambda: html + b'<img src="data:,' + many("AAAA") + b'">' + advert,
        "HTML, unclosed comment": lambda: html + advert + b"<!--" + many("a"),
        "HTML, Outlook comments": lambda: (
            html + many("<!--[if a]><xml<style<b>&a;<![endif]-->") + advert
        ),
        "one long style": lambda: html + b'<i style="' + many("top:1px;") + b'"></i>' + advert,
        "style block": lambda: (
            html + b"<style>" + numbered(b".c%(n)d{color:red}") + b"</style>" + advert
        ),
        "one long value, many elements": lambda: (
            html
            + b"<style>.a{font-size:"
            + many("1 ", 2)
            + b"}</style>"
            + numbered(b"<i class=a id=%(n)d></i>", size // 50)
            + advert
        ),
        "invitation": lambda: (
            b"Content-Type: text/calendar\n\nSUMMARY:" + advert + many('\nCOMMENT;A="b":c')
        ),
        "winmail.dat": lambda: (
            mixed
            + b"--b\nContent-Type: application/ms-tnef\n"
            + in_base64(bytes(size * 3 // 4))
            + last
        ),
        "signed": lambda: (
            mixed
            + b"--b\nContent-Type: application/pkcs7-mime\n"
            + in_base64(bytes.fromhex(_SIGNED_START) + many(b"\x04\x01a", 2) + bytes(12))
            + last
        ),
        "UTF-7": lambda: (
            mixed + b"--b\nContent-Type: text/plain; charset=utf-7\n\n+" + many("U9F5aE8Y") + last
        ),
        "disguises": lambda: b"\n" + advert + many("佰家樂酉己资a贝者博，"),
        "10,000 parts": lambda: mixed + numbered(b"\n--b\n\ndecoy %(n)d", 10_000) + last,
        "10,000 HTML parts": lambda: (
            mixed + numbered(b"\n--b\n" + html + b"<p>decoy %(n)d", 10_000) + last
        ),
        "all parts": lambda: mixed + many("\n--b\n") + b"\n" + advert,
        "all dashes": lambda: mixed + b"--b\n\n" + advert + many("\n--"),
        "10,000 levels": lambda: numbered(level, 10_000) + encoded,
        "10,000 forwards": lambda: b"Content-Type: message/rfc822\n\n" * 10_000 + encoded,
        "1 MB subject": lambda: (
            b"Subject:" + many(" =?gbk?B?t6I=?= =?utf-8?Q?=C3=A9?=\n", 25) + encoded
        ),
        "1 MB parameter": lambda: (
            b'Content-Type: text/plain; name="' + many(";\\\\", 25) + b'"\n' + encoded
        ),
        "100,000 fields": lambda: numbered(b"X-Field-%(n)d: value\n", 100_000) + encoded,
        "all fields": lambda: many("From:\n") + encoded,
        "all folds": lambda: b"Subject:" + many("\n ") + b"\n" + encoded,
    }


def _read_and_score(raw: bytes) -> Document:
    document = read_mail(raw)
    _model().assess(document)
    return document


@cache
def _model() -> Model:
    return initial_model("mail", ClassifierSettings())


def _longest_pause(raw: bytes) -> float:
    """The most CPU time that the work in a thread takes between two turns of another thread."""
    reader = threading.Thread(target=_read_and_score, args=(raw,))
    longest, before = 0.0, time.process_time()
    reader.start()
    while reader.is_alive():
        time.sleep(0.001)
        now = time.process_time()
        longest, before = max(longest, now - before), now
    return longest


def _seconds(raw: bytes, runs: int, work: Callable[[bytes], object] = read_mail) -> float:
    times = []
    for _ in range(runs):
        start = time.thread_time()
        work(raw)
        times.append(time.thread_time() - start)
    return min(times)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def speed(folder: Path) -> None:
    """Mean CPU time a mail, with CRLF line ends. The best of three passes."""
    for corpus in CORPORA:
        raws = [raw.replace(b"\n", b"\r\n") for raw in mails(folder, corpus)]
        best = min(sum(_seconds(raw, 1) for raw in raws) for _ in range(3))
        click.echo(f"{corpus}  {len(raws)} mails  {best / len(raws) * 1e6:.0f} µs")


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def compare(folder: Path) -> None:
    """Count the kinds of difference from the independent parser."""
    for corpus in CORPORA:
        for kind, count in Counter(map(difference, mails(folder, corpus))).most_common():
            click.echo(f"{corpus}  {count:5}  {kind}")


@main.command()
@click.option("--size", default=BIG, show_default=True)
def hostile(size: int) -> None:
    """CPU time to read and score, longest hold on other threads, and Python's peak memory.

    The mails have CRLF line ends. Two smaller sizes, each a tenth of the next, show the growth.
    """
    click.echo(
        f"{'':30}{'MB':>6}{'ms/100':>7}{'ms/10':>6}{'ms':>6}{'pause':>7}{'peak MB':>9}  advert"
    )
    for name, build in hostile_mails(size).items():
        raw = build().replace(b"\n", b"\r\n")
        smaller = [
            hostile_mails(size // part)[name]().replace(b"\n", b"\r\n") for part in (100, 10)
        ]
        times = "".join(
            f"{_seconds(each, 2, _read_and_score) * 1e3:6.0f}" for each in (*smaller, raw)
        )
        pause = _longest_pause(raw)
        tracemalloc.start()
        document = _read_and_score(raw)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        click.echo(
            f"{name:30}{len(raw) / 1e6:6.1f} {times}{pause * 1e3:7.0f}{peak / 1e6:9.0f}"
            f"  {'read' if ADVERT in document.text else 'missed'}"
            f"{', overgrown' if document.overgrown else ''}"
        )


if __name__ == "__main__":
    main()
