"""Finding many phrases in a text at once, through disguises but not across words or clauses.

One pass over the text's folded letters finds the places where a phrase may stand. Only those are
then checked against the marks, spaces and words around them.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, islice, pairwise

import ahocorasick

from filterd.text.fold import HAN, fold_letters, fold_text, placed_letters
from filterd.text.reading import Trie, reading_for
from filterd.text.words import CHINESE, WordList, trie_key

MAX_CHECKED = 1000
"""How many places are checked for one phrase. If its letters occur this often, it counts as found,
and no allow rule lifts it."""

Found = tuple[str, int, int]
"""A phrase, and its span among the text's folded characters."""

_BEYOND = 2**40
"""A place past the end of any text, for a match that no allow rule's span may cover."""
_CONTEXT = 16
_CLAUSE_MARKS = frozenset(",。!?;:、")
_SPACED_LETTER = re.compile(r"[^\W\d_\u2e80-\U0010ffff]")
"""A letter of a script that puts spaces between its words."""
_IDEOGRAPH = re.compile(f"[{HAN}]")


def phrase_key(phrase: str) -> str:
    """What two spellings of one phrase have in common."""
    return fold_text(phrase).replace(" ", "")


class _Spelling:
    """A folded text as its letters, and the gaps before, between and after them."""

    def __init__(self, text: str) -> None:
        folded = fold_text(text)
        self.letters, places = placed_letters(folded)
        self._folded, self.places = folded, places.data

    def gap(self, at: int) -> str:
        start = self.places[at - 1] + 1 if at else 0
        return self._folded[start : self.places[at] if at < len(self.places) else None]

    def is_unbroken(self, start: int, end: int) -> bool:
        """Whether no gap lies among these letters."""
        return self.places[end - 1] - self.places[start] == end - 1 - start

    def marks(self, gap: int) -> str:
        return self.gap(gap).replace(" ", "")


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
            and (
                (phrase.is_unbroken(0, size) and self.is_unbroken(start, start + size))
                or all(self._allows(phrase.marks(at), start + at) for at in range(1, size))
            )
            and not self._straddles_words(start, start + size)
        )

    def _inside_spaced_word(self, gap: int) -> bool:
        """Whether letters of one word touch here. "cialis" must not be found in "specialist"."""
        pair = self.letters[max(gap - 1, 0) : gap + 1]
        return not self.gap(gap) and len(_SPACED_LETTER.findall(pair)) == 2

    def _allows(self, wanted: str, gap: int) -> bool:
        marks = self.marks(gap)
        if marks == wanted:
            return True
        # Marks between two ideographs are how a phrase is hidden, unless they end a clause.
        return len(_IDEOGRAPH.findall(self.letters, gap - 1, gap + 1)) == 2 and (
            not self._ends_clause(gap) or not _CLAUSE_MARKS.isdisjoint(wanted)
        )

    def _ends_clause(self, gap: int) -> bool:
        """Whether the gap has a mark that ends a clause.

        Three or more gaps that are one character apart are only filler, as in 代、开、发、票.
        """
        if _CLAUSE_MARKS.isdisjoint(self.gap(gap)):
            return False
        near = map(self.gap, range(max(gap - 2, 1), min(gap + 3, len(self.letters))))
        return "xxx" not in "".join("x" if each else "." for each in near)

    def _straddles_words(self, start: int, end: int) -> bool:
        """Whether the span runs from inside one word to inside the next: 口交 in 路口交通."""
        if not CHINESE.fullmatch(self.letters, start, end):
            return False
        edges = self._word_edges(start, end)
        return edges.isdisjoint((start, end)) and sum(start < at < end for at in edges) == 1

    def _word_edges(self, start: int, end: int) -> set[int]:
        """Where words begin and end in the Chinese around the span, cut clause by clause."""
        first, last = max(start - _CONTEXT, 0), end + _CONTEXT
        edges: set[int] = set()
        for run in CHINESE.finditer(self.letters, first, last):
            gaps = () if self.is_unbroken(*run.span()) else range(run.start() + 1, run.end())
            cuts = filter(self._ends_clause, gaps)
            for a, b in pairwise([run.start(), *cuts, run.end()]):
                edges.update(accumulate(self._words.sizes(self.letters[a:b]), initial=a))
        return edges


class Phrases:
    def __init__(self, phrases: Iterable[str]) -> None:
        self._automaton = ahocorasick.Automaton()
        self._letterless: list[str] = []
        spellings = []
        for phrase in phrases:
            if letters := fold_letters(phrase):
                key = trie_key(letters)
                self._automaton.add_word(key, (*self._automaton.get(key, ()), phrase))
                spellings.append(letters)
            else:
                self._letterless.append(phrase)
        self._automaton.make_automaton()
        self._trie = Trie(spellings, spellings)

    def find(self, text: str, words: WordList) -> list[Found]:
        """Each phrase that the text shows, as it is written or once its disguises are off."""
        found: list[Found] = []
        for phrase in self._letterless:
            spans = re.finditer(re.escape(phrase_key(phrase)), fold_text(text))
            found += [(phrase, *span.span()) for span in islice(spans, MAX_CHECKED)]
        # Most texts hold no phrase, and the compiled loop learns that far sooner.
        reading = reading_for(len(text))
        reading.fold(text)
        if reading.holds_any(self._trie):
            found += self._shown(_Text(text, words), 0)
        if reading.undisguise(words.trie, self._trie) and reading.holds_any(self._trie):
            plain = {phrase for phrase, _, _ in found}
            restored = self._shown(_Text(reading.text(0, reading.size), words), len(text))
            found += [each for each in restored if each[0] not in plain]
        return found

    def _shown(self, text: _Text, offset: int) -> Iterator[Found]:
        key, at, end = trie_key(text.letters), 0, 0
        times: Counter[str] = Counter()
        for last_byte, phrases in self._automaton.iter(key):
            end += len(key[at : last_byte + 1].encode("latin-1").decode())
            at = last_byte + 1
            for phrase in phrases:
                times[phrase] += 1
                if times[phrase] > MAX_CHECKED:
                    continue
                start = end - len(_phrase(phrase).letters)
                if times[phrase] == MAX_CHECKED:
                    yield phrase, _BEYOND + times.total(), _BEYOND + times.total()
                elif text.shows(_phrase(phrase), start):
                    yield phrase, offset + text.places[start], offset + text.places[end - 1] + 1
