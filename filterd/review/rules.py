"""Changing the rules, with a record of who did. A wrong rule raises `InputError`.

Every call blocks, and changes all that it was asked to or nothing.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from filterd.addresses import mailboxes
from filterd.errors import InputError
from filterd.learning.sources.patterns import write_patterns
from filterd.policy.rules import Effect, Rule, check_fit, checked_form, checked_pattern
from filterd.store import Store
from filterd.store.audit import Actor, Event
from filterd.store.queue import Entry
from filterd.store.rules import Imported, described

MAX_OWN_RULES = 500
"""The most rules that one recipient may make on their own page."""

_HIGHEST = 2**63 - 1


class Change(NamedTuple):
    event: str
    """The id to undo this by."""
    rules: list[Rule]
    """Those that were added, or one of those that were removed."""
    size: int


def checked_patterns(kind: str, typed: Sequence[str]) -> list[str]:
    patterns = []
    for text in typed:
        try:
            patterns.append(checked_pattern(kind, text))
        except InputError as error:
            raise InputError(f"{text[:80]!r}: {error}") from error
    return patterns


def add_rules(store: Store, actor: Actor, form: Rule, patterns: Sequence[str]) -> Change:
    """`form` comes from `checked_form`, and the patterns from `checked_pattern`."""
    check_fit(form, patterns)
    named = ", ".join(patterns[:10]) + ", …" * (len(patterns) > 10)
    event = described(Event.new(actor, "add rule"), form, named)
    rules = store.rules.add(form, patterns, event)
    return Change(event.id, rules, len(rules))


def import_rules(
    store: Store, actor: Actor, form: Rule, patterns: Collection[str], *, replace: bool = False
) -> tuple[str, Imported]:
    """Import patterns. Return the id to undo that by, and the counts."""
    if replace and not form.list:
        raise InputError("name the list to replace")
    if not patterns:
        raise InputError("the list is empty")
    check_fit(form, patterns)
    event = Event.new(actor, "add rule")
    return event.id, store.rules.add_many(form, patterns, event, whole_list=replace)


def remove_rules(store: Store, actor: Actor, first: int, last: int) -> Change:
    event = Event.new(actor, "remove rule")
    # The database would refuse a number that does not fit in 64 bits.
    first, last = (min(max(number, 0), _HIGHEST) for number in (first, last))
    count, rule = store.rules.remove(first, last, event)
    if not rule:
        raise InputError("there is no such rule")
    return Change(event.id, [rule], count)


def remove_list(store: Store, actor: Actor, name: str) -> Change:
    count, rule = store.rules.remove_list(name, event := Event.new(actor, "remove rule"))
    if not rule:
        raise InputError("there is no such list")
    return Change(event.id, [rule], count)


def export_list(store: Store, name: str) -> bytes:
    """A pattern on each line, as an import reads it."""
    kind, patterns = store.rules.patterns(name)
    if not patterns:
        raise InputError("there is no such list")
    return write_patterns(patterns, kind).encode()


def find_rules(store: Store, typed: str, limit: int) -> tuple[list[Rule], int]:
    """Search for any part of a pattern or a scope, both as typed and in its canonical forms."""
    spellings = {typed.strip().lower()}
    for kind in ("sender", "prefix", "domain", "link"):
        with suppress(InputError):
            spellings.add(checked_pattern(kind, typed))
    return store.rules.search(spellings - {""}, limit)


def own_rules(store: Store) -> list[Rule]:
    """The rules that a recipient has made. `store` must be limited to their mailbox."""
    found, _ = store.rules.search((), MAX_OWN_RULES)
    return [rule for rule in found if rule.kind in ("from", "sender")]


def add_own_rule(store: Store, actor: Actor, effect: Effect, entry: Entry) -> Change:
    """Allow or block the From address, which the recipient sees.

    A shop's envelope sender often differs in each mail, so that is used only if there is no From.
    """
    if len(own_rules(store)) >= MAX_OWN_RULES:
        raise InputError("you have as many rules as one recipient may; remove some")
    authors = mailboxes(entry.author)
    kind, address = ("from", authors[-1]) if authors else ("sender", entry.sender)
    form = checked_form(Rule(effect, kind, recipient=store.reach.mailbox))
    return add_rules(store, actor, form, [checked_pattern(kind, address)])
