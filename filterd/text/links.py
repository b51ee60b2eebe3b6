# cython: binding=False, wraparound=False
"""Where a message leads: the links in its HTML and its files, and those that its text spells out.

This module is compiled. Nothing here raises, and time is linear.
"""

import re
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import cython

from filterd.addresses import canonical_domain
from filterd.message import Document
from filterd.text.domains import registered
from filterd.text.fold import lower_nfkc
from filterd.text.mail.headers import display_name

_LABEL = "0-9A-Za-z_-"
_PATH = rf"(?::[0-9]{{1,5}})?(/[/.~%+=@{_LABEL}]*+)?"
# Chinese text has no spaces to end a link, so an ASCII host ends at the first other character.
# The part of a mail address after its @ is no link.
_ASCII = re.compile(
    rf"(?<![@{_LABEL}])(?<![{_LABEL}]\.)-*+([{_LABEL}]++\.[{_LABEL}][.{_LABEL}]*+){_PATH}"
)
_URL = re.compile(
    rf"(?://|www\.(?=[^\0-\x7f]))(?:[^\s/@]{{0,200}}+@)?((?:[\w-]++\.)+(?:[a-z0-9-]++|\w++)){_PATH}"
)
_FULL_STOP = re.compile(r"。(?<=[a-z0-9]。)(?=[a-z0-9])")
_IN_LABEL = cython.declare(bytes, bytes([chr(c).isalnum() or chr(c) in "_-" for c in range(128)]))
_USER = re.compile(r"^((?:\w+:)?/+)[^/?#]*@")
_PATH_START = re.compile(r"/(?<=[^/]/)[^/]")


class Link(NamedTuple):
    host: str
    path: str
    """In lower case, with no slash at its end."""


def links(document: Document) -> list[Link]:
    """Everything that could be a link, in the message and its files."""
    texts = [display_name(document.sender), document.subject, document.text, document.asides]
    texts += map(target, document.links)
    for file in document.files:
        texts.append(file.text)
        texts += map(target, file.links + file.codes)
    return _links_among(texts)


_latest: tuple[Document | None, tuple[tuple[str, Link], ...]] = None, ()


def sure_links(document: Document) -> tuple[tuple[str, Link], ...]:
    """Each link that has a registered domain, with that domain. 3.14 and report.pdf have none.

    The model and the signals ask in turn, so the latest answer is kept. `lru_cache` would hash the
    whole document each time.
    """
    global _latest
    asked, found = _latest
    if asked is not document:
        found = tuple([(domain, to) for to in links(document) if (domain := registered(to.host))])
        _latest = document, found
    return found


def links_in(text: str) -> list[Link]:
    return _links_among([text])


@cython.cfunc
def _links_among(texts: list[str]) -> list[Link]:
    words: list[str] = []
    for text in texts:
        _add_dotted_words(words, text)
    if not words:
        return []
    found = []
    for spelling in _spellings("\n".join(map(lower_nfkc, words))):
        found += [match.groups("") for match in _matches(spelling)]
    whole = [Link(canonical_domain(host), canonical_path(p)) for host, p in dict.fromkeys(found)]
    return list(dict.fromkeys(whole))


def host_spans(text: str) -> list[tuple[int, int]]:
    """Where the hosts that have a registered domain stand. `text` is in NFKC and lower case."""
    if _next_dot(text, 0) == len(text):
        return []
    return [
        match.span(1)
        for spelling in _spellings(text)
        for match in _matches(spelling)
        if registered(canonical_domain(match[1]))
    ]


def without_links(text: str) -> str:
    return _ASCII.sub(" ", text)


@cython.cfunc
@cython.boundscheck(False)
def _next_dot(text: str, at: cython.long) -> cython.long:
    """The next dot that could be in a host, or the end. Most text has none, and so has no link."""
    while at + 1 < len(text):
        character: cython.Py_UCS4 = text[at]
        if character == "." or (character > "\x7f" and character in "。．｡﹒․"):
            after: cython.Py_UCS4 = text[at + 1]
            if after.isalnum() or after == "_":
                if character == "." or not "\u4e00" <= after <= "\u9fff":
                    return at
            elif character == "." and after == "-":
                return at
        at += 1
    return len(text)


@cython.cfunc
@cython.boundscheck(False)
def _add_dotted_words(words: list[str], text: str) -> None:
    end: cython.long = _next_dot(text, 0)
    while end < len(text):
        start: cython.long = end
        while start and text[start - 1] not in " \n":
            start -= 1
        while end < len(text) and text[end] not in " \n":
            end += 1
        words.append(text[start:end])
        end = _next_dot(text, end)


@cython.cfunc
def _spellings(text: str) -> list[str]:
    """A browser takes a Chinese full stop in a host for a dot, but it may also end a sentence."""
    dotted = _FULL_STOP.sub(".", text) if "。" in text else text
    return [text] if dotted == text else [text, dotted]


@cython.cfunc
def _matches(text: str) -> list[Any]:
    """Those of `_ASCII`, and then those of `_URL`. Each is tried only where it could start."""
    found = []
    done: cython.long = 0
    dot: cython.long = text.find(".")
    while dot >= 0:
        start: cython.long = dot
        while start > done and _is_in_label(text[start - 1]):
            start -= 1
        done = dot + 1
        if start < dot and (match := _ASCII.match(text, start)):
            found.append(match)
            done = match.end()
        dot = text.find(".", done)
    done = _next_url(text, 0)
    while done < len(text):
        if match := _URL.match(text, done):
            found.append(match)
        done = _next_url(text, match.end() if match else done + 1)
    return found


@cython.cfunc
@cython.boundscheck(False)
def _next_url(text: str, at: cython.long) -> cython.long:
    """The next `//` or `ww`, or the end."""
    while at + 1 < len(text):
        if text[at] == text[at + 1] and text[at] in "/w":
            return at
        at += 1
    return len(text)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_in_label(character: cython.Py_UCS4) -> cython.bint:
    code: cython.long = ord(character)
    return code < len(_IN_LABEL) and _IN_LABEL[code] != 0


@cython.cfunc
def _requoted(text: str, safe: str) -> str:
    """With escapes for just the characters that need one. `safe` are more marks that do not."""
    character: cython.Py_UCS4
    for character in text:
        if not (_is_in_label(character) or character in ".~" or character in safe):
            return quote(unquote(text), safe=safe)
    return text


def canonical_path(path: str) -> str:
    """One spelling, whichever of its characters were escaped."""
    return _requoted(path, "/+=@").lower().rstrip("/.")


def target(link: str) -> str:
    """A browser skips a user name, undoes a host's escapes, and escapes what it must in a path."""
    link = link.replace("\\", "/")
    if "@" in link:
        link = _USER.sub(r"\1", link)
    path = _PATH_START.search(link)
    start: cython.long = path.start() if path else len(link)
    return unquote(link[:start]) + _requoted(link[start:], "/:+=@?#&")
