"""Templates, which match a whole text: `{digits}` stands for a number and `{text}` for a few words.

The templates are a radix tree, so a text meets only those that begin as it does. The tree is a
sorted list at first, and a node is made when a text first reaches it.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable
from os.path import commonprefix

from filterd.errors import InputError
from filterd.text.fold import INVISIBLE, KINDS, code_points, lower_nfkc
from filterd.text.links import host_spans
from filterd.text.phones import phone_spans
from filterd.text.visible import OVERRIDE

TEXT_CHARACTERS = 35
MAX_VARIABLES = 20
_MOST_BEGUN = 100
"""An unfinished text may begin as thousands of templates do. Each branch gives only this many."""

# In a key each variable is one character that no template can hold.
_DIGITS, _TEXT = "\1", "\2"
_VARIABLE = re.compile(f"[{_DIGITS}{_TEXT}]")
_NUMBER = re.compile(r"[0-9](?:[.,]?[0-9]){0,31}")
_UNKNOWN = re.compile(r"\$?\{+ ?[\w:.-]{0,20} ?\}+|\{[\x01\x02]\}", re.ASCII)
_BESIDE_A_HOST = re.compile(r"(?<![\w*.-])@|[_-](?![a-z0-9])", re.ASCII)
"""A mark beside a host that makes it neither a mail address nor a longer name, so that a reader
still sees the link."""


def _plain(text: str) -> str:
    """Look-alikes are not folded, or an approved link would approve its forgeries."""
    return " ".join(lower_nfkc(text).split())


def _barred(text: str) -> list[tuple[int, int]]:
    """Where a handset would show a link or a phone number, or show the text backwards."""
    kinds = KINDS.take(code_points(text), mode="clip")
    places = (kinds != INVISIBLE).nonzero()[0].tolist()
    shown = "".join(map(text.__getitem__, places))
    spans = phone_spans(shown)
    for spelling in {shown, _BESIDE_A_HOST.sub(" ", shown)}:
        spans += host_spans(spelling)
    backwards = [found.span() for found in re.finditer(OVERRIDE, text)]
    return [(places[start], places[end - 1] + 1) for start, end in spans] + backwards


def template_key(pattern: str) -> str:
    return _plain(pattern).replace("{digits}", _DIGITS).replace("{text}", _TEXT)


def checked_template(pattern: str) -> str:
    key = template_key(pattern)
    if unknown := _UNKNOWN.search(key):
        shown = "doubled braces" if _VARIABLE.search(unknown[0]) else unknown[0]
        raise InputError(f"a template's variables are {{digits}} and {{text}}, not {shown}")
    if not any(map(str.isalpha, key)):
        raise InputError("a template needs some fixed words")
    if len(_VARIABLE.findall(key)) > MAX_VARIABLES:
        raise InputError(f"a template has at most {MAX_VARIABLES} variables")
    return pattern


class _Node:
    """The keys from `first` up to `last`. They share `depth` characters, and then `label`."""

    __slots__ = ("children", "depth", "first", "label", "last")

    def __init__(self, keys: list[str], first: int, last: int, depth: int) -> None:
        self.first, self.last, self.depth = first, last, depth
        shared = commonprefix((keys[first][depth:], keys[last - 1][depth:]))  # noqa: RUF071
        self.label = _VARIABLE.split(shared, 1)[0]
        self.children: dict[str, _Node] | None = None

    def grow(self, keys: list[str]) -> dict[str, "_Node"]:
        depth, children = self.depth + len(self.label), {}
        first = self.first + (len(keys[self.first]) == depth)
        while first < self.last:
            start = keys[first][: depth + 1]
            last = bisect_left(keys, start + "\U0010ffff", first, self.last)
            children[start[-1]] = _Node(keys, first, last, depth + 1)
            first = last
        self.children = children
        return children


class Templates:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns: dict[str, list[str]] = {}
        for pattern in patterns:
            # With a space at each end, an empty variable there is like one between two words.
            self._patterns.setdefault(f" {template_key(pattern)} ", []).append(pattern)
        self._keys = sorted(self._patterns)
        self._root = _Node(self._keys, 0, len(self._keys), 0) if self._keys else None

    def matching(self, written: str, *, unfinished: bool = False) -> list[str]:
        """With `unfinished`, it need only be the start of a text that would match."""
        # A long SMS may be cut in the middle of a character.
        text = _plain(written.rstrip("\ufffd") if unfinished else written)
        if not self._root or not text or _DIGITS in text or _TEXT in text:
            return []
        text = f" {text}" if unfinished else f" {text} "
        keys, found = self._keys, set()
        barred: list[tuple[int, int]] | None = None
        # Each way is a node that is yet to be tried, and the place in the text to try it at.
        ways = [(self._root, 0)]
        tried = set(ways)
        while ways:
            node, at = ways.pop()
            if unfinished and len(text) - at <= len(node.label):
                if node.label.startswith(text[at:]):
                    found.update(keys[node.first : min(node.last, node.first + _MOST_BEGUN)])
                continue
            if not text.startswith(node.label, at):
                continue
            at += len(node.label)
            if at == len(text) and len(keys[node.first]) == node.depth + len(node.label):
                found.add(keys[node.first])
            children = node.grow(keys) if node.children is None else node.children
            if child := children.get(text[at : at + 1]):
                ways.append((child, at + 1))
            ends: list[tuple[_Node, Iterable[int]]] = []
            if (child := children.get(_DIGITS)) and (number := _NUMBER.match(text, at)):
                places = range(at + 1, number.end() + 1)
                ends.append((child, [end for end in places if text[end - 1].isdigit()]))
                if unfinished and text[number.end() :] in (".", ","):
                    ends.append((child, [len(text)]))
            if child := children.get(_TEXT):
                barred = _barred(text) if barred is None else barred
                stops = [max(start, at) for start, end in barred if end > at]
                ends.append((child, range(at, min(at + TEXT_CHARACTERS, len(text), *stops) + 1)))
                # If the variable is empty, the spaces on its two sides have merged into one.
                if text[at - 1] == child.label[:1] == " ":
                    ends.append((child, [at - 1]))
            for child, afters in ends:
                for after in afters:
                    is_open = unfinished or text.startswith(child.label, after)
                    if is_open and (way := (child, after)) not in tried:
                        tried.add(way)
                        ways.append(way)
        return [pattern for key in found for pattern in self._patterns[key]]
