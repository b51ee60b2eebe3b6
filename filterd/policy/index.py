"""A set of rules in a form that finds those which match a message, however many there are.

A rule of an exact kind takes 20 bytes: the hash of its key, its number, and the number of its form.
A form is all the rest of a rule, such as its effect and scope, which many rules have in common.
"""

from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterable
from hashlib import blake2b

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from filterd.policy.kinds import KINDS, Finder, Subject
from filterd.policy.rules import Rule

Found = tuple[Rule, int, int]
"""A rule that matches, with the span that it covers."""


def _hash(kind: str, key: str) -> int:
    """With 64 bits and a million keys, a look-up finds a wrong rule once in 10¹³ times."""
    digest = blake2b(f"{kind} {key}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest)


class Packed(Struct, frozen=True):
    """An index as it is written to a file."""

    hashes: bytes = b""
    ids: bytes = b""
    form_numbers: bytes = b""
    """These three are arrays, in the order of the hashes."""
    forms: list[Rule] = []
    sizes: dict[str, set[int]] = {}
    """For each exact kind, the sizes of its keys."""
    searched: list[Rule] = []

    def changed(self, dropped: Collection[int], rules: Iterable[Rule]) -> "Packed":
        """A copy without the rules whose numbers are `dropped`, and with `rules` added."""
        columns = (self.hashes, "Q"), (self.ids, "Q"), (self.form_numbers, "I")
        kept = ~np.isin(np.frombuffer(self.ids, "Q"), np.fromiter(dropped, "Q"))
        hashes, ids, form_numbers = (
            array(code, np.frombuffer(column, code)[kept].tobytes()) for column, code in columns
        )
        forms = {form: number for number, form in enumerate(self.forms)}
        left = {self.forms[number].kind for number in np.flatnonzero(np.bincount(form_numbers))}
        sizes = {kind: set(self.sizes[kind]) for kind in left}
        searched = [rule for rule in self.searched if rule.id not in dropped]
        for rule in rules:
            kind = KINDS[rule.kind]
            if kind.finder:
                searched.append(rule)
                continue
            key = kind.key(rule.pattern)
            sizes.setdefault(rule.kind, set()).add(kind.size(key))
            hashes.append(_hash(rule.kind, key))
            ids.append(rule.id)
            form = replace(rule, pattern="", id=0, added=0)
            form_numbers.append(forms.setdefault(form, len(forms)))
        order = np.argsort(hashes)
        first, second, third = (np.take(a, order).tobytes() for a in (hashes, ids, form_numbers))
        return Packed(first, second, third, list(forms), sizes, searched)

    @classmethod
    def of(cls, rules: Iterable[Rule]) -> "Packed":
        return cls().changed((), rules)


class Index:
    def __init__(self, packed: Packed) -> None:
        self.packed = packed
        self._hashes = memoryview(packed.hashes).cast("Q")
        self._ids = memoryview(packed.ids).cast("Q")
        self._form_numbers = memoryview(packed.form_numbers).cast("I")
        self._forms = packed.forms
        # A table by a hash's first bits narrows the binary search, which saves most cache misses.
        bits = max(len(self._hashes).bit_length() - 4, 1)
        self._shift = 64 - bits
        firsts = np.arange(2**bits, dtype=np.uint64) << np.uint64(self._shift)
        starts = np.frombuffer(packed.hashes, np.uint64).searchsorted(firsts)
        self._starts = array("I", [*starts.tolist(), len(self._hashes)])
        self.sizes = packed.sizes
        self._exact = [
            (name, values, sizes)
            for name, sizes in packed.sizes.items()
            if (values := KINDS[name].values)
        ]
        # By account, so that a message is not searched for the patterns of hundreds of others.
        grouped: dict[tuple[str, str], dict[str, list[Rule]]] = {}
        for rule in packed.searched:
            patterns = grouped.setdefault((rule.account, rule.kind), {})
            patterns.setdefault(rule.pattern, []).append(rule)
        self._searched: dict[str, list[tuple[Finder, dict[str, list[Rule]]]]] = {}
        for (account, name), rules in grouped.items():
            if finder := KINDS[name].finder:
                self._searched.setdefault(account, []).append((finder(list(rules)), rules))
        self.is_empty = not (self._exact or self._searched)

    def find(self, subject: Subject) -> list[Found]:
        found = []
        for name, values, sizes in self._exact:
            for key, start, end in values(subject, sizes):
                for rule in self.exactly(name, key):
                    found.append((rule, start, end))
        for account in {"", subject.envelope.account}:
            for finder, rules in self._searched.get(account, ()):
                for pattern, start, end in finder(subject):
                    found += [(rule, start, end) for rule in rules[pattern]]
        return found

    def exactly(self, kind: str, key: str) -> list[Rule]:
        hashes, wanted, rules = self._hashes, _hash(kind, key), []
        part = wanted >> self._shift
        at, end = self._starts[part], self._starts[part + 1]
        at = bisect_left(hashes, wanted, at, end)
        while at < end and hashes[at] == wanted:
            form = self._forms[self._form_numbers[at]]
            rules.append(replace(form, pattern=key, id=self._ids[at]))
            at += 1
        return rules
