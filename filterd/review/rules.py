"""Changing the rules, with a record of who did. A wrong rule raises `InputError`."""

from filterd.errors import InputError
from filterd.policy.rules import Rule
from filterd.review.lessons import new_event
from filterd.store import Store
from filterd.store.audit import Deed


def add_rule(store: Store, actor: str, rule: Rule) -> Rule:
    """`rule` comes from `make_rule`."""
    return _recorded(store, actor, "add rule", store.rules.add(rule))


def remove_rule(store: Store, actor: str, id: int) -> Rule:
    rule = store.rules.remove(id) if 0 < id < 2**63 else None
    if not rule:
        raise InputError("there is no such rule")
    return _recorded(store, actor, "remove rule", rule)


def describe(rule: Rule) -> str:
    whom = f" for {rule.recipient}" if rule.recipient else ""
    return f"{rule.effect} {rule.kind} {rule.pattern}{whom}"


def _recorded(store: Store, actor: str, deed: Deed, rule: Rule) -> Rule:
    store.audit.record(new_event(actor, deed, describe(rule)))
    return rule
