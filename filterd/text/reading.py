# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""A text as its reader takes it: folded, with filler closed up and disguised words restored.

This module is compiled when the package is built, and runs as it is where there is no compiler.
So it keeps to typed variables and flat arrays, and masks whatever could overflow. Nothing here
raises, and time is linear.
"""

import threading
from collections.abc import Sequence

import cython
import numpy as np

from filterd.text import alikes, fold
from filterd.text.filler import Filler

FIRST = cython.declare(cython.long, fold.FIRST_CHINESE)
LAST = cython.declare(cython.long, fold.LAST_CHINESE)
DIGIT = cython.declare(cython.long, fold.DIGIT)
IDEOGRAPH = cython.declare(cython.long, fold.IDEOGRAPH)

LONGEST_RESTORED = cython.declare(cython.long, 8)
"""Characters of a word or a phrase that is looked for under a disguise."""

_WORD = cython.declare(cython.long, alikes.ANY_WORD)
_SOUGHT = cython.declare(cython.long, alikes.SOUGHT_WORD)
_USUAL_SIZE = 1 << 15


def _integers(size: int) -> memoryview:
    return np.zeros(size, np.int32).data


_FOLDS = cython.declare(cython.int[::1], (fold.FOLDED.astype(np.int32) << 3 | fold.KINDS).data)

# The rows for a written character begin at its entry in _ALIKES.
_ALIKES = cython.declare(cython.int[::1], alikes.STARTS.data)
_SECONDS = cython.declare(cython.int[::1], alikes.SECONDS.data)
_MEANT = cython.declare(cython.int[::1], alikes.MEANT.data)
_POINTS = cython.declare(cython.int[::1], alikes.POINTS.data)
_NEEDS = cython.declare(cython.int[::1], alikes.NEEDS.data)


@cython.final
@cython.cclass
class Trie:
    """Words, in one hash table of (node, character). A node is its place in the table, plus 1."""

    _keys = cython.declare(cython.longlong[::1])
    _mask = cython.declare(cython.longlong)
    _present = cython.declare(cython.int[::1])
    """Four bits for each place, of which each key sets one. Most look-ups find nothing, and this
    says so from the processor's cache, in which the table does not fit."""
    _first_bits = cython.declare(cython.longlong[::1])
    _second_bits = cython.declare(cython.longlong[::1])

    def __init__(self, words: Sequence[str], sought: Sequence[str]) -> None:
        """The `sought` are some of the words, and are looked for under any disguise."""
        self._mask = (1 << (sum(map(len, words)) * 5 // 4 + 1).bit_length()) - 1
        self._keys = np.zeros(self._mask + 1, np.int64).data
        self._present = _integers(self._mask // 4 + 1)
        for word in words:
            self._add(word, _WORD)
        for word in sought:
            self._add(word, _SOUGHT)
        self._first_bits, self._second_bits = (row.data for row in alikes.openings(sought))

    @cython.cfunc
    def _add(self, word: str, flag: cython.int) -> cython.void:
        node: cython.int = 0
        for character in word:
            key: cython.longlong = self._key(node, ord(character))
            bit: cython.int = self._bit(key)
            self._present[bit >> 4] |= 1 << (bit & 15)
            node = self._place(key, bit) + 1
            self._keys[node - 1] |= key
        self._keys[node - 1] |= flag

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _key(self, node: cython.longlong, code: cython.longlong) -> cython.longlong:
        """Its lowest two bits are left for the flags."""
        return (node << 21 | code) << 2

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _bit(self, key: cython.longlong) -> cython.int:
        mixed: cython.longlong = (key >> 23) * 0x2545F491 + (key & 0x7FFFFF) * 0x1B873593
        return mixed >> 13 & 4 * self._mask + 3

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _place(self, key: cython.longlong, bit: cython.int) -> cython.int:
        at: cython.int = bit >> 2
        while self._keys[at] and self._keys[at] & ~3 != key:
            at = at + 1 & self._mask
        return at

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def child(self, node: cython.int, code: cython.int) -> cython.int:
        """The root is node 0, and 0 also says that there is no such child."""
        key: cython.longlong = self._key(node, code)
        bit: cython.int = self._bit(key)
        if not self._present[bit >> 4] >> (bit & 15) & 1:
            return 0
        at: cython.int = self._place(key, bit)
        return at + 1 if self._keys[at] else 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def has(self, node: cython.int, flag: cython.int) -> cython.bint:
        return bool(self._keys[node - 1] & flag)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def may_open(self, first: cython.int, second: cython.int) -> cython.bint:
        """False for nearly every pair of characters that begins no disguised word."""
        return bool(self._first_bits[first & 0xFFFF] & self._second_bits[second & 0xFFFF])


@cython.final
@cython.cclass
class Reading:
    """The first `size` entries of its arrays describe the last text that it has read."""

    size = cython.declare(cython.long, visibility="readonly")
    codes = cython.declare(cython.int[::1], visibility="readonly")
    kinds = cython.declare(cython.int[::1], visibility="readonly")
    ends = cython.declare(cython.int[::1], visibility="readonly")
    """Where a word of the cleaned text begins, the place after its last character. Elsewhere 0."""
    _filler = cython.declare(object)
    _cleaned = cython.declare(cython.int[::1])
    _tried = cython.declare(cython.int[::1])
    _found = cython.declare(cython.int[::1])
    _found_size = cython.declare(cython.long)
    _found_end = cython.declare(cython.long)

    def __init__(self, capacity: int) -> None:
        self.size = 0
        self.codes, self.kinds, self.ends, self._cleaned = (
            _integers(capacity + 1) for _ in range(4)
        )
        self._filler = Filler(self.codes, self.kinds)
        self._tried, self._found = _integers(LONGEST_RESTORED), _integers(LONGEST_RESTORED)

    def text(self, start: int, end: int) -> str:
        return fold.as_text(np.asarray(self.codes)[start:end].view(np.uint32))

    @cython.ccall
    def fold(self, text: str) -> None:
        codes: cython.int[::1] = self.codes
        kinds: cython.int[::1] = self.kinds
        size: cython.int = 0
        highest: cython.int = len(_FOLDS) - 1
        for character in text:
            code: cython.int = ord(character)
            entry: cython.int = _FOLDS[min(code, highest)]
            codes[size], kinds[size] = entry >> 3, entry & 7
            # An invisible character, of kind 0, is written over.
            size += entry & 7 != 0
        self.size = size

    @cython.ccall
    def undisguise(self, words: Trie, wanted: Trie) -> cython.bint:
        """Close up filler, segment by `words`, and restore the `wanted`. Say if it changed."""
        size: cython.int = self.size
        self.size = self._filler.remove(size)
        self.segment(words)
        restored: cython.bint = self._restore(wanted)
        if restored:
            self.segment(words)
        return restored or self.size != size

    @cython.ccall
    def segment(self, words: Trie) -> None:
        """Keep only the Chinese characters, and cut those by forward maximum matching."""
        codes: cython.int[::1] = self.codes
        ends: cython.int[::1] = self.ends
        cleaned: cython.int[::1] = self._cleaned
        count: cython.int = 0
        at: cython.int
        for at in range(self.size):
            ends[at], cleaned[count] = 0, at
            count += FIRST <= codes[at] <= LAST
        start: cython.int = 0
        while start < count:
            last: cython.int = start
            node: cython.int = 0
            for at in range(start, count):
                node = words.child(node, codes[cleaned[at]])
                if not node:
                    break
                if words.has(node, _WORD):
                    last = at
            ends[cleaned[start]] = cleaned[last] + 1
            start = last + 1

    @cython.ccall
    def holds_any(self, wanted: Trie) -> cython.bint:
        """Whether the letters, digits and ideographs spell any of these, whatever is between."""
        codes: cython.int[::1] = self.codes
        letters: cython.int[::1] = self._cleaned
        count: cython.int = 0
        at: cython.int
        start: cython.int
        for at in range(self.size):
            letters[count] = codes[at]
            count += self.kinds[at] >= DIGIT
        for start in range(count):
            node: cython.int = 0
            for at in range(start, count):
                node = wanted.child(node, letters[at])
                if not node:
                    break
                if wanted.has(node, _WORD):
                    return True
        return False

    @cython.cfunc
    def _restore(self, wanted: Trie) -> cython.bint:
        """Write 佰家乐 and 酉己资 as what they stand for.

        Only a character that is part of no word can be a disguise, so 头发漂亮 has no 发票.
        """
        restored: cython.bint = False
        next_start: cython.int = 0
        at: cython.int
        for at in range(self.size - 1):
            if not wanted.may_open(self.codes[at], self.codes[at + 1]) or at < next_start:
                continue
            if self._is_inside_word(at):
                continue
            self._found_size = 0
            self._try(wanted, 0, at, 0, 0, _WORD)
            if self._found_size:
                restored, next_start = True, self._found_end
                place: cython.int
                for place in range(next_start - at):
                    if place < self._found_size:
                        self.codes[at + place] = self._found[place]
                    else:
                        self.kinds[at + place] = 0
        if restored:
            self.size = self._filler.compact(self.size)
        return restored

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _is_inside_word(self, at: cython.int) -> cython.bint:
        return at < self.size and FIRST <= self.codes[at] <= LAST and not self.ends[at]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _is_suspect(self, at: cython.int) -> cython.bint:
        code: cython.int = self.codes[at]
        if self.kinds[at] != IDEOGRAPH or code > 0xFFFF or _ALIKES[code] == _ALIKES[code + 1]:
            return False
        return self.ends[at] == at + 1 or not FIRST <= code <= LAST

    @cython.cfunc
    def _try(
        self,
        wanted: Trie,
        node: cython.int,
        at: cython.int,
        depth: cython.int,
        points: cython.int,
        flag: cython.int,
    ) -> None:
        """Go on from `node`, after `depth` characters, and keep the longest disguised word.

        A character earns 2 points as it is written, 1 by its looks, and none if it only sounds
        alike or is a common one.
        """
        likely: cython.bint = max(depth, 3) <= points < 2 * depth and depth > self._found_size
        place: cython.int
        if likely and not self._is_inside_word(at) and wanted.has(node, flag):
            self._found_size, self._found_end = depth, at
            for place in range(depth):
                self._found[place] = self._tried[place]
        if at == self.size or depth == LONGEST_RESTORED or self.kinds[at] != IDEOGRAPH:
            return
        code: cython.int = self.codes[at]
        child: cython.int = wanted.child(node, code)
        if child:
            self._tried[depth] = code
            self._try(wanted, child, at + 1, depth + 1, points + 2, flag)
        if not self._is_suspect(at):
            return
        second: cython.int = self.codes[at + 1] if at + 1 < self.size else 0
        row: cython.int
        for row in range(_ALIKES[code], _ALIKES[code + 1]):
            is_split: cython.bint = _SECONDS[row] != 0
            if is_split and _SECONDS[row] != second:
                continue
            child = wanted.child(node, _MEANT[row])
            if child:
                self._tried[depth] = _MEANT[row]
                self._try(
                    wanted,
                    child,
                    at + 1 + is_split,
                    depth + 1,
                    points + _POINTS[row],
                    max(flag, _NEEDS[row]),
                )


_threads = threading.local()


def reading_for(size: int) -> Reading:
    """This thread's own, or a new one for a text that is larger than usual."""
    if size > _USUAL_SIZE:
        return Reading(size)
    try:
        usual: Reading = _threads.reading
    except AttributeError:
        usual = _threads.reading = Reading(_USUAL_SIZE)
    return usual
