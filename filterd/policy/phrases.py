"""Finding many phrases in a text at once, through disguises but not across words or clauses.

One pass over the text's folded letters finds the places where a phrase may stand. Only those are
then checked against the marks, spaces and words around them.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate

import ahocorasick

from filterd.text.fold import fold_letters, fold_text, placed_letters
from filterd.text.words import CHINESE, WordList, trie_key

_CLAUSE_MARKS = frozenset(",。!?;:、")
_SPACED_LETTER = re.compile(r"[^\W\d_\u2e80-\U0010ffff]")
"""Of a script that puts spaces between its words."""
_IDEOGRAPH = re.compile("[\u3400-\u9fff]")


def phrase_key(phrase: str) -> str:
    """What two spellings of one phrase have in common."""
    return fold_text(phrase).replace(" ", "")


class _Spelling:
    """A folded text as its letters, and the gaps before, between and after them."""

    def __init__(self, text: str) -> None:
        folded = fold_text(text)
        self.letters, places = placed_letters(folded)
        self.places: list[int] = places.tolist()
        starts, ends = [0, *(places + 1).tolist()], [*self.places, len(folded)]
        self.gaps = [folded[start:end] for start, end in zip(starts, ends, strict=True)]

    def marks(self, gap: int) -> str:
        return self.gaps[gap].replace(" ", "")


_phrase = lru_cache(maxsize=4096)(_Spelling)


class _Text(_Spelling):
    def __init__(self, text: str, words: WordList) -> None:
        super().__init__(text)
        self._words = words

    def shows(self, phrase: _Spelling, start: int) -> bool:
        """Whether the phrase, whose letters are here from `start` on, is what a reader sees."""
        size = len(phrase.letters)
        return (
            self.marks(start).endswith(phrase.marks(0))
            and self.marks(start + size).startswith(phrase.marks(size))
            and not (self._inside_spaced_word(start) or self._inside_spaced_word(start + size))
            and all(self._allows(phrase.marks(at), start + at) for at in range(1, size))
            and not self._straddles_words(start, start + size)
        )

    def _inside_spaced_word(self, gap: int) -> bool:
        """So that "cialis" is not found in "specialist"."""
        pair = self.letters[max(gap - 1, 0) : gap + 1]
        return not self.gaps[gap] and len(_SPACED_LETTER.findall(pair)) == 2

    def _allows(self, wanted: str, gap: int) -> bool:
        marks = self.marks(gap)
        if marks == wanted:
            return True
        # Marks between two ideographs are how a phrase is hidden, unless they end a clause.
        return len(_IDEOGRAPH.findall(self.letters, gap - 1, gap + 1)) == 2 and (
            not self._ends_clause(gap) or not _CLAUSE_MARKS.isdisjoint(wanted)
        )

    def _ends_clause(self, gap: int) -> bool:
        """One of three or more with a single character between each is filler: 代、开、发、票."""
        if _CLAUSE_MARKS.isdisjoint(self.gaps[gap]):
            return False
        near = self.gaps[max(gap - 2, 1) : min(gap + 3, len(self.letters))]
        return "xxx" not in "".join("x" if each else "." for each in near)

    def _straddles_words(self, start: int, end: int) -> bool:
        """Whether the span runs from inside one word to inside the next: 口交 in 路口交通."""
        if not CHINESE.fullmatch(self.letters, start, end):
            return False
        edges = self._word_edges
        between = sum(at in edges for at in range(start + 1, end))
        return start not in edges and end not in edges and between == 1

    @cached_property
    def _word_edges(self) -> set[int]:
        edges: set[int] = set()
        for run in CHINESE.finditer(self.letters):
            cuts = [at for at in range(run.start() + 1, run.end()) if self._ends_clause(at)]
            for start, end in zip([run.start(), *cuts], [*cuts, run.end()], strict=True):
                edges.update(accumulate(self._words.sizes(self.letters[start:end]), initial=start))
        return edges


class Phrases:
    def __init__(self, phrases: Iterable[str]) -> None:
        self._automaton = ahocorasick.Automaton()
        self._letterless: list[str] = []
        for phrase in phrases:
            if key := trie_key(fold_letters(phrase)):
                self._automaton.add_word(key, (*self._automaton.get(key, ()), phrase))
            else:
                self._letterless.append(phrase)
        self._automaton.make_automaton()

    def find(self, text: str, words: WordList) -> list[tuple[str, int, int]]:
        """Each phrase that the text shows, with its span among the text's folded characters."""
        found: list[tuple[str, int, int]] = []
        for phrase in self._letterless:
            spans = re.finditer(re.escape(phrase_key(phrase)), fold_text(text))
            found += [(phrase, *span.span()) for span in spans]
        letters = fold_letters(text)
        if self._automaton and (hits := list(self._automaton.iter(trie_key(letters)))):
            found += _shown(_Text(text, words), hits)
        return found


def _shown(text: _Text, hits: list[tuple[int, tuple[str, ...]]]) -> Iterator[tuple[str, int, int]]:
    sizes = accumulate(len(letter.encode()) for letter in text.letters)
    letters_up_to = {size - 1: count for count, size in enumerate(sizes, 1)}
    for last_byte, phrases in hits:
        end = letters_up_to[last_byte]
        for phrase in phrases:
            start = end - len(_phrase(phrase).letters)
            if text.shows(_phrase(phrase), start):
                yield phrase, text.places[start], text.places[end - 1] + 1
