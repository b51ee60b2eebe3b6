"""What senders of spam do to a message to get it past a filter."""

import random
import re
from collections.abc import Callable, Sequence
from functools import cache
from string import ascii_letters, digits

from msgspec.structs import replace

from filterd.message import Document

Disguise = Callable[[str, random.Random], str]

_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
_SURNAMES = "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林"


@cache
def _converter(name: str) -> Callable[[str], str]:
    from opencc import OpenCC

    convert: Callable[[str], str] = OpenCC(name).convert
    return convert


def _between(fillers: str, share: float = 1) -> Disguise:
    return lambda text, rng: "".join(
        character + rng.choice(fillers) * (rng.random() < share) for character in text
    )


def _after_chinese(fillers: str, share: float = 1) -> Disguise:
    fill = _between(fillers, share)
    return lambda text, rng: re.sub("[\u4e00-\u9fff]", lambda found: fill(found[0], rng), text)


DISGUISES: dict[str, Disguise] = {
    "traditional": lambda text, _: _converter("s2tw")(text),
    "full-width": lambda text, _: text.translate(_FULL_WIDTH),
    "invisible characters": _between("\u200b\u200c\u2060\ufeff\u00ad"),
    "spaces": _between(" "),
    "stars": _between("*"),
    "commas": _between("，"),
    "mixed marks": _between("*-_.~/|·★"),
    "a mark after 1 in 3": _after_chinese(" *-.~", 1 / 3),
    "letters": _after_chinese(ascii_letters),
    "digits": _after_chinese(digits),
    "letters and digits": _after_chinese(ascii_letters + digits),
    "a letter after 1 in 3": _after_chinese(ascii_letters, 1 / 3),
    "a letter or digit after 1 in 2": _after_chinese(ascii_letters + digits, 1 / 2),
    "x after all": _between("x"),
    "letters after all": _between(ascii_letters),
    "digits after all": _between(digits),
}


def disguised(document: Document, disguise: Disguise, rng: random.Random) -> Document:
    return replace(
        document, text=disguise(document.text, rng), subject=disguise(document.subject, rng)
    )


def padded(document: Document, ham: Sequence[Document], each: int, rng: random.Random) -> Document:
    """With `each` ordinary messages before the text, and as many after it."""
    before, after = ([one.text for one in rng.choices(ham, k=each)] for _ in range(2))
    return replace(document, text="\n".join([*before, document.text, *after]))


def variant(document: Document, rng: random.Random) -> Document:
    """Another copy from the same campaign: other digits, surnames and links, and a greeting."""
    text = re.sub("[0-9]", lambda _: rng.choice("0123456789"), document.text)
    text = re.sub(f"[{_SURNAMES}]", lambda _: rng.choice(_SURNAMES), text)
    text = re.sub(r"(?<=/)\w{3,12}\b", lambda _: f"{rng.getrandbits(24):x}", text, flags=re.ASCII)
    return replace(document, text=f"{rng.choice(_SURNAMES)}{rng.choice(['先生', '女士'])}，{text}")
