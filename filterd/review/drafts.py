"""Drafting an SMS template from texts, for a reviewer to edit before it is approved.

What the texts share stays, and what differs becomes a variable. A lone text has nothing to differ
from, so its numbers become variables, but never its links or phone numbers.
"""

import math
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

from filterd.policy.templates import TEXT_CHARACTERS, Templates
from filterd.text.fold import lower_nfkc
from filterd.text.links import host_spans
from filterd.text.phones import phone_spans

_SAMPLE = 40
_ROUNDS = 4
"""Each round compares a sample of the texts that the draft so far does not match."""

_NUMBER = r"[0-9]+(?:[.,][0-9]+)*"
_BRACES = r"\$?\{+ ?[a-z0-9_:.-]{0,20} ?\}+"
"""A text's own `{name}`, which a template would take for a variable."""
_TOKEN = re.compile(f"{_BRACES}|{_NUMBER}|[a-z]+|.")
_PATH = re.compile(r"(?:[:/?#][!-~]*)?")
_SIGNATURE = re.compile(r"【[^】]{1,20}】")
_SERVICE_NUMBER = re.compile(r"(?<![0-9.,])(?:(?:9[56]\d|1[02]\d)\d\d|106\d{5,})(?![0-9]|[.,]\d)")
_CODE = re.compile(r"(?:(?<!号)码|code|otp|pin|订单号?|单号)(?: is|[是为: (\[「【])*([0-9a-z]{4,})")
_AMOUNT = re.compile(rf"[¥$]{_NUMBER}|{_NUMBER} ?(?:元|万|块|积分)")


def draft(texts: Sequence[str]) -> str:
    """Draft a template. It may be too long or have too many variables, so the caller checks it."""
    if len(texts) == 1:
        return _from_one(" ".join(texts[0].split()))
    left = list(dict.fromkeys(" ".join(text.split()) for text in texts))
    compared: list[list[str]] = []
    for _ in range(_ROUNDS):
        compared += map(_tokens, left[:: math.ceil(len(left) / _SAMPLE)])
        pattern = _from_several(compared)
        templates = Templates([pattern])
        if not (left := [text for text in left if not templates.matching(text)]):
            break
    return pattern


def _plain(text: str) -> str:
    """Normalise the text as a template does, but keep each character at its index.

    The Chinese comma is kept, because two numbers with one between them are not a single number.
    """
    forms = (one if one == "，" else lower_nfkc(one) for one in text)
    return "".join(new if len(new) == 1 else old for old, new in zip(text, forms, strict=True))


def _spans(plain: str, whole: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Numbers, Latin words and single characters, with each of `whole` in one piece."""
    at = 0
    for start, end in (*sorted(whole), (len(plain), len(plain))):
        yield from (found.span() for found in _TOKEN.finditer(plain, at, max(at, start)))
        if end > at and end > start:
            yield max(at, start), end
            at = end


def _tokens(text: str) -> list[str]:
    plain = _plain(text)
    return [text[start:end] for start, end in _spans(plain, host_spans(plain) + phone_spans(plain))]


def _is_literal(token: str) -> bool:
    return token.isprintable() and not re.fullmatch(_BRACES, _plain(token))


def _from_several(texts: Sequence[list[str]]) -> str:
    first = texts[0]
    # For each text, map the index of each token that it shares with the first to its own index.
    places = [
        {a + step: b + step for a, b, size in blocks for step in range(size)}
        | {-1: -1, len(first): len(text)}
        for text in texts
        for blocks in [SequenceMatcher(None, first, text, autojunk=False).get_matching_blocks()]
    ]
    shared = [
        at
        for at, token in enumerate(first)
        if _is_literal(token) and all(at in each for each in places)
    ]
    pattern = ""
    for before, after in pairwise([-1, *shared, len(first)]):
        pairs = zip(texts, places, strict=True)
        pattern += _variable(["".join(text[at[before] + 1 : at[after]]) for text, at in pairs])
        pattern += "".join(first[after : after + 1])
    return pattern


def _variable(values: Sequence[str]) -> str:
    if all(re.fullmatch(_NUMBER, _plain(value)) for value in values):
        return "{digits}"
    return "{text}" * math.ceil(max(map(len, values)) / TEXT_CHARACTERS)


def _from_one(text: str) -> str:
    plain = _plain(text)
    links = [
        (start, path.end()) for start, end in host_spans(plain) if (path := _PATH.match(plain, end))
    ]
    codes = [
        found.span(1)
        for found in _CODE.finditer(plain)
        if not found[1].isalpha() and not _overlaps(found.span(1), links)
    ]
    # A code or an amount may look like a number to call.
    varying = codes + [found.span() for found in _AMOUNT.finditer(plain)]
    phones = phone_spans(plain) + [found.span() for found in _SERVICE_NUMBER.finditer(plain)]
    fixed = links + [span for span in phones if not _overlaps(span, varying)]
    fixed += [found.span() for found in _SIGNATURE.finditer(plain) if not found[0][1:-1].isdigit()]
    pattern = ""
    for span in _spans(plain, codes):
        token = text[slice(*span)]
        is_number = re.fullmatch(_NUMBER, plain[slice(*span)]) and not _overlaps(span, fixed)
        varies = is_number or span in codes or not _is_literal(token)
        pattern += _variable([token]) if varies else token
    return pattern


def _overlaps(span: tuple[int, int], others: Sequence[tuple[int, int]]) -> bool:
    return any(start < span[1] and span[0] < end for start, end in others)
