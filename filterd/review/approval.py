"""Release and approve: a template for an account, and the release of the SMS that it is made from.

The rule is added first, so that no more of them are held meanwhile. What cannot be approved raises
`InputError`, and nothing is changed.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from filterd.config import Settings
from filterd.errors import InputError
from filterd.policy.rules import Rule, checked_form, checked_pattern
from filterd.policy.templates import Templates
from filterd.review import drafts, rules
from filterd.review.choices import Choice, Chosen, Report, carry_out, members
from filterd.review.view import AbsentError
from filterd.store import Store
from filterd.store.audit import Actor, Event
from filterd.store.filters import Filter

EXAMPLES = 3


class Approval(Struct, frozen=True, forbid_unknown_fields=True):
    ids: Chosen = ()
    campaigns: Chosen = ()
    filter: Filter = Filter()
    """`ids`, `campaigns` and `filter` choose the messages, as they do in a `Choice`."""
    template: Annotated[str, Meta(max_length=10_000, pattern=r"^[^\ud800-\udfff]*$")] = ""
    transactional: bool = False
    teach: bool = True

    def release(self) -> Choice:
        return Choice("release", self.ids, self.campaigns, self.filter, teach=self.teach)


class Draft(Struct):
    template: str
    account: str
    messages: int
    matched: int
    examples: list[str]
    unmatched: list[str]
    """A few of the texts that the template does not match. `examples` has a few that it does."""
    problem: str
    """Why the template cannot be approved as it is."""


class Approved(Struct):
    rule: Rule
    rule_event: str
    release: Report


def preview(store: Store, approval: Approval) -> Draft:
    """Blocks, and changes nothing. With no template, one is drafted."""
    account, texts = _texts(store, approval)
    template, problem = approval.template.strip() or drafts.draft(texts), ""
    counts = Counter(texts)
    matching: list[str] = []
    try:
        templates = Templates([template := checked_pattern("template", template)])
        if not (matching := list(filter(templates.matching, counts))):
            problem = "the template matches none of these messages"
    except InputError as error:
        problem = str(error)
    matched, others = sum(counts.pop(text) for text in matching), list(counts)
    return Draft(
        template, account, len(texts), matched, matching[:EXAMPLES], others[:EXAMPLES], problem
    )


async def approve(
    settings: Settings, store: Store, actor: Actor, approval: Approval, event: Event | None = None
) -> Approved:
    change = await asyncio.to_thread(_add_rule, store, actor, approval)
    report = await carry_out(settings, store, actor, approval.release(), event=event)
    return Approved(change.rules[0], change.event, report)


def _add_rule(store: Store, actor: Actor, approval: Approval) -> rules.Change:
    if not approval.template.strip():
        raise InputError("the pattern is empty")
    draft = preview(store, approval)
    if draft.problem:
        raise InputError(draft.problem)
    form = Rule("allow", "template", account=draft.account, transactional=approval.transactional)
    return rules.add_rules(store, actor, checked_form(form), [draft.template])


def _texts(store: Store, approval: Approval) -> tuple[str, Sequence[str]]:
    found = store.queue.held_texts(members(store, approval.release())[0])
    if not found:
        raise AbsentError
    (channel, direction, account), *others = {each[:3] for each in found}
    if others or (channel, direction) != ("sms", "out") or not account:
        raise InputError("a template is made from the outbound SMS of one account")
    return account, [each[3] for each in found]
