"""Chinese words: the Chinese-only cleaner, the word list, and forward maximum matching.

A word list has a word on each line, and may be in jieba's format. One that cannot be read, or
holds no Chinese word, raises `InputError`.
"""

import re
from collections.abc import Iterable
from functools import cache, cached_property, lru_cache
from hashlib import blake2b
from itertools import pairwise
from pathlib import Path

import ahocorasick

from filterd.errors import InputError
from filterd.text.charset import decode
from filterd.text.fold import DATA, FIRST_CHINESE, LAST_CHINESE, fold_text
from filterd.text.reading import Trie

CHARACTERS = LAST_CHINESE - FIRST_CHINESE + 1
MAX_WORD_CHARACTERS = 32
MAX_SOUGHT = 5000
"""A longer list is taken for a general dictionary, and not for words that senders would hide."""
MAX_WORD_LIST_BYTES = 64 * 2**20

_BUILT_IN = ("words.txt", "disguised.txt")
_CHINESE = f"{chr(FIRST_CHINESE)}-{chr(LAST_CHINESE)}"
CHINESE = re.compile(f"[{_CHINESE}]+")
_OTHER = re.compile(f"[^{_CHINESE}]+")
_ENTRY = re.compile(rf"^[ \t]*([{_CHINESE}]{{2,{MAX_WORD_CHARACTERS}}})(?![^\s,])", re.MULTILINE)


def clean(text: str) -> str:
    return _OTHER.sub("", text)


class WordList:
    """Numbers every term that segmenting can give: each character, then the words in order."""

    def __init__(self, words: Iterable[str], sought: Iterable[str] = ()) -> None:
        """`sought` are those of the words that are looked for under any disguise."""
        # As one text the words take a tenth of the memory, and the default preset needs no more.
        self._lines, self._sought = "\n".join(sorted(set(words))), list(sought)

    @cached_property
    def _words(self) -> list[str]:
        return self._lines.split()

    def __len__(self) -> int:
        return CHARACTERS + len(self._words)

    def __getitem__(self, term: int) -> str:
        return chr(FIRST_CHINESE + term) if term < CHARACTERS else self._words[term - CHARACTERS]

    @cached_property
    def digest(self) -> str:
        return blake2b(self._lines.encode(), digest_size=16).hexdigest()

    @cached_property
    def trie(self) -> Trie:
        """The folded words, for the scoring loop, which cuts a text as `segment` does."""
        return Trie(fold_text(self._lines).split(), fold_text(" ".join(self._sought)).split())

    def __or__(self, other: "WordList") -> "WordList":
        return WordList(f"{self._lines} {other._lines}".split(), self._sought + other._sought)

    def segment(self, text: str) -> list[int]:
        """The terms of the cleaned text: at each place the longest word, or else one character."""
        return [term for _, term in self._automaton.iter_long(trie_key(clean(text)))]

    def sizes(self, chinese: str) -> list[int]:
        """The length of each term of a text that is already clean."""
        # Each Chinese character is three bytes of a key.
        ends = [end // 3 for end, _ in self._automaton.iter_long(trie_key(chinese))]
        return [end - last for last, end in pairwise([-1, *ends])]

    @cached_property
    def _automaton(self) -> ahocorasick.Automaton:
        # iter_long is forward maximum matching only if every single character is a word too.
        automaton = ahocorasick.Automaton(ahocorasick.STORE_INTS)
        for term in range(len(self)):
            automaton.add_word(trie_key(self[term]), term)
        automaton.make_automaton()
        return automaton


def trie_key(text: str) -> str:
    """The text as one character for each byte of its UTF-8.

    pyahocorasick searches a node's children one by one, so a trie of bytes is far faster than one
    of Chinese characters.
    """
    return text.encode().decode("latin-1")


def word_list(path: str | None) -> WordList:
    """The list in a file as it is now, or the built-in one."""
    if path is None:
        return _built_in()
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_WORD_LIST_BYTES + 1)
    except OSError as error:
        raise InputError(f"dictionary {path}: {error.strerror}") from error
    if len(data) > MAX_WORD_LIST_BYTES:
        raise InputError(f"dictionary {path}: over {MAX_WORD_LIST_BYTES >> 20} MB")
    words = _parsed(data)
    if len(words) == CHARACTERS:
        raise InputError(f"dictionary {path}: no line starts with a Chinese word")
    return words


@cache
def _built_in() -> WordList:
    words, sought = ((DATA / name).read_text("utf-8").split() for name in _BUILT_IN)
    return WordList(words + sought, sought)


@lru_cache(maxsize=1)
def with_built_in(words: WordList) -> WordList:
    return _built_in() | words


@lru_cache(maxsize=1)
def _parsed(data: bytes) -> WordList:
    words = _ENTRY.findall("\n".join(decode(data).lstrip("\ufeff").splitlines()))
    return WordList(words, words if len(words) <= MAX_SOUGHT else ())
