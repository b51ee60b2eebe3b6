"""Changing the rules, with a record of who did. A wrong rule raises `InputError`.

Every call blocks, and changes all that it was asked to or nothing.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from filterd import addresses
from filterd.errors import InputError
from filterd.learning.sources.patterns import write_patterns
from filterd.policy.rules import Rule, check_fit, checked_pattern
from filterd.review.lessons import new_event
from filterd.store import Store
from filterd.store.audit import Deed
from filterd.store.rules import Imported

_HIGHEST = 2**63 - 1


def checked_patterns(kind: str, typed: Sequence[str]) -> list[str]:
    patterns = []
    for text in typed:
        try:
            patterns.append(checked_pattern(kind, text))
        except InputError as error:
            raise InputError(f"{text[:80]!r}: {error}") from error
    return patterns


def add_rules(store: Store, actor: str, form: Rule, patterns: Sequence[str]) -> list[Rule]:
    """`form` comes from `checked_form`, and the patterns from `checked_pattern`."""
    check_fit(form, patterns)
    rules = store.rules.add(form, patterns)
    for rule in rules:
        _record(store, actor, "add rule", rule.describe())
    return rules


def import_rules(
    store: Store, actor: str, form: Rule, patterns: Collection[str], *, replace: bool = False
) -> Imported:
    if replace and not form.list:
        raise InputError("name the list to replace")
    if not patterns:
        raise InputError("the list is empty")
    check_fit(form, patterns)
    done = store.rules.add_many(form, patterns, whole_list=replace)
    counts = f"(+{done.added:,}, -{done.removed:,})" if done.removed else f"(+{done.added:,})"
    _record(store, actor, "add rule", form.describe(counts))
    return done


def remove_rules(store: Store, actor: str, first: int, last: int) -> tuple[Rule, str]:
    """Return one of the rules in this range of numbers, and what was removed in words."""
    count, rule = store.rules.remove(*(min(max(id, 0), _HIGHEST) for id in (first, last)))
    if not rule:
        raise InputError("there is no such rule")
    removed = rule.describe() if count == 1 else f"{count:,} rules, from {first} to {last}"
    _record(store, actor, "remove rule", removed)
    return rule, removed


def remove_list(store: Store, actor: str, name: str) -> int:
    count, rule = store.rules.remove_list(name)
    if not rule:
        raise InputError("there is no such list")
    _record(store, actor, "remove rule", rule.describe(f"(-{count:,})"))
    return count


def export_list(store: Store, name: str) -> bytes:
    """A pattern on each line, as an import reads it."""
    kind, patterns = store.rules.patterns(name)
    if not patterns:
        raise InputError("there is no such list")
    return write_patterns(patterns, kind).encode()


def find_rules(store: Store, typed: str, limit: int) -> tuple[list[Rule], int]:
    """By any part of a pattern or a scope, as it is stored or as it might be typed."""
    spellings = {typed.strip().lower()}
    for parse in (addresses.typed_address, addresses.typed_domain):
        with suppress(InputError):
            spellings.add(parse(typed))
    return store.rules.search(spellings - {""}, limit)


def _record(store: Store, actor: str, deed: Deed, detail: str) -> None:
    store.audit.record(new_event(actor, deed, detail))
