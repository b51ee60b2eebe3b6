"""An independent parser of mail: the standard library's `email`, with html5lib for HTML."""

import email
import gzip
import re
import warnings
from collections import Counter
from collections.abc import Callable
from email.message import Message
from pathlib import Path

import webencodings
from bs4 import BeautifulSoup

from filterd.text.charset import decode
from filterd.text.mail.document import read_mail
from filterd.text.visible import MAX_TEXT, one_line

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
