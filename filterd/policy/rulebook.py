"""Which of the rules that match a message decides for a recipient. docs/rules.md gives the order.

The rules are in two indexes, so that adding one never means building the large one again.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, takewhile
from operator import attrgetter

from filterd.addresses import canonical_address
from filterd.policy.index import Found, Index, Packed
from filterd.policy.kinds import CONTENT, KINDS, Subject
from filterd.policy.origin import Origin
from filterd.policy.rules import Rule
from filterd.policy.scope import Envelope

_EMPTY = Index(Packed())


class Rulebook:
    def __init__(
        self, base: Index = _EMPTY, recent: Index = _EMPTY, changed: frozenset[int] = frozenset()
    ) -> None:
        """`changed` numbers the rules that are no longer as `base` has them."""
        self._base, self._recent, self._changed = base, recent, changed
        self.is_empty = base.is_empty and recent.is_empty
        self.names_recipients = "to" in base.sizes or "to" in recent.sizes

    def deciding(self, subject: Subject) -> dict[str, Rule]:
        """The rule for each of the envelope's recipients that has one."""
        found = [] if self._base.is_empty else self._base.find(subject)
        if self._changed:
            found = [each for each in found if each[0].id not in self._changed]
        if not self._recent.is_empty:
            found += self._recent.find(subject)
        if found and (origin := subject.origin):
            found = [
                each for each in found if not _allows_forgery(each[0], origin, subject.envelope)
            ]
        return _deciding(subject.envelope, found) if found else {}

    def deciding_early(self, envelope: Envelope) -> dict[str, Rule]:
        """The same by the `to` rules alone, which need no content."""
        rules = (rule for to in envelope.recipients for rule in self.naming(to))
        return _deciding(envelope, [(rule, 0, 0) for rule in rules])

    def naming(self, recipient: str) -> list[Rule]:
        """The `to` rules for this recipient, of every scope."""
        old = (rule for rule in self._base.exactly("to", recipient) if rule.id not in self._changed)
        return [*old, *self._recent.exactly("to", recipient)]


def is_on_content(rule: Rule) -> bool:
    """Anybody can write the content, so to allow it says nothing of who sent it."""
    return KINDS[rule.kind].narrowness(rule.pattern) == CONTENT


def _allows_forgery(rule: Rule, origin: Origin, envelope: Envelope) -> bool:
    return rule.effect == "allow" and KINDS[rule.kind].is_forged(origin, envelope)


_Spans = dict[Rule, list[tuple[int, int]]]


def _deciding(envelope: Envelope, found: Sequence[Found]) -> dict[str, Rule]:
    spans: _Spans = {}
    for rule, start, end in found:
        if rule.account in ("", envelope.account) and rule.direction in ("", envelope.direction):
            spans.setdefault(rule, []).append((start, end))
    general: list[Rule] = []
    by_recipient: dict[str, list[Rule]] = {}
    named_domains: set[str] = set()
    for rule in spans:
        # A rule that was stored before addresses had one form may name its recipient in another.
        own = (
            rule.pattern
            if rule.kind == "to"
            else rule.recipient and canonical_address(rule.recipient)
        )
        (by_recipient.setdefault(own, []) if own else general).append(rule)
        if rule.domain:
            named_domains.add(rule.domain)
    chosen: dict[tuple[object, ...], Rule | None] = {}
    deciding = {}
    for recipient in envelope.recipients:
        own_rules = by_recipient.get(recipient, ())
        domains = named_domains and named_domains.intersection(envelope.domains(recipient))
        # Most recipients of one message come under the same rules.
        case = (frozenset(domains), *own_rules)
        if case not in chosen:
            rules = [r for r in (*own_rules, *general) if not r.domain or r.domain in domains]
            chosen[case] = _first(rules, spans)
        if first := chosen[case]:
            deciding[recipient] = first
    return deciding


def _scope(rule: Rule) -> tuple[bool, bool, int]:
    """Sorts the narrowest first."""
    return not rule.recipient, not rule.account, -len(rule.domain)


def _rank(rule: Rule) -> tuple[object, ...]:
    kind = KINDS[rule.kind]
    match = kind.narrowness(rule.pattern), -kind.size(kind.key(rule.pattern))
    # A single rule goes before one from a list, so an exception outlasts the list's next import.
    return _scope(rule), match, not rule.direction, bool(rule.list), -rule.id


def _first(rules: list[Rule], spans: _Spans) -> Rule | None:
    if len(rules) == 1:
        return rules[0]
    rules.sort(key=_rank)
    always = [rule for rule in rules if rule.always]
    templates = [rule for rule in rules if rule.kind == "template"]
    approved = list(takewhile(attrgetter("approves"), templates))
    if (to := next((rule for rule in rules if rule.kind == "to"), None)) and to.effect == "block":
        # A message that was to be rejected is not held instead, or a release would send it.
        return to if always else next((rule for rule in approved if rule.transactional), to)
    if always:
        return next((rule for rule in always if rule.kind == "to"), always[0])
    if approved:
        return approved[0]
    distinct: dict[tuple[object, ...], Rule] = {}
    for rule in rules:
        distinct.setdefault((rule.kind, KINDS[rule.kind].key(rule.pattern), _scope(rule)), rule)
    lifting = [rule for rule in distinct.values() if rule.effect == "allow" and is_on_content(rule)]
    for rule in distinct.values():
        if not is_on_content(rule):
            return rule
        if rule.effect == "block":
            over = [
                span
                for allow in lifting
                if allow.kind == rule.kind and _scope(allow) <= _scope(rule)
                if KINDS[rule.kind].lifts(allow.pattern, rule.pattern)
                for span in spans[allow]
            ]
            if not _all_inside(spans[rule], over):
                return rule
    return lifting[0] if lifting else None


def _all_inside(inner: list[tuple[int, int]], outer: list[tuple[int, int]]) -> bool:
    outer.sort()
    starts = [start for start, _ in outer]
    reach = list(accumulate((end for _, end in outer), max, initial=-1))
    return all(end <= reach[bisect_right(starts, start)] for start, end in inner)
