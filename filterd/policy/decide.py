"""The one place where an action is chosen: `decide`, for one recipient of one message."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from filterd.addresses import is_role
from filterd.message import Action, Assessment, Document, Label, Message, Signal
from filterd.policy.costs import LEAST_FOR_WORDS, Thresholds
from filterd.policy.limits import Limit
from filterd.policy.policies import Policy
from filterd.policy.rulebook import is_on_content
from filterd.policy.rules import Rule
from filterd.text.complaints import is_complaint
from filterd.text.links import Link
from filterd.text.sms import is_opt_out

UNFINISHED_COST = 3
"""Holding on some of a message's parts counts as this many times the mistake of holding on all."""

LEANS = 0.01
"""Above this score the words lean to spam. It is just over 0, which unknown words score."""

Cause = Literal[
    "model",
    "signals",
    "report",
    "overgrown",
    "gtube",
    "rule",
    "limit",
    "outbound",
    "policy",
    "opt-out",
    "review",
    "binary",
    "error",
]
Fate = Literal["observe", "deliver", "held", "reject", "deferred"]
"""`observe` is `deliver` with no mark on the message that could change where it lands."""

GOES_ON = ("deliver", "observe")
"""The fates of a message that is sent on to the next hop."""

_FATE_OF: dict[str, Fate] = {"reject": "reject", "defer": "deferred"}


class Reason(Struct, frozen=True, gc=False):
    cause: Cause
    number: int = 0
    """Of the rule, or of the limit."""
    detail: str = ""
    """It is logged, so it is never a message's text."""

    def __str__(self) -> str:
        return f"{self.cause} {self.number}: {self.detail}" if self.number else self.cause


MODEL = Reason("model")


class Decision(Struct, gc=False):
    action: Action
    fate: Fate
    reason: Reason
    score: float
    """The log-odds of spam by the model and the signals, whatever overruled them."""
    policy: Policy
    counts: bool = False
    """Whether the limits apply to this recipient."""

    def points(self) -> tuple[float, float]:
        """A score and what it takes to be spam, for clients that compare the two themselves.

        Where something overruled the model, the score follows it.
        """
        thresholds = self.policy.thresholds
        score, required = round(self.score, 2), round(thresholds.tag, 2)
        if self.action == "pass" or self.fate == "observe":
            return min(score, required - (1 if self.score > thresholds.tag else 0.01)), required
        least = thresholds.tag if self.action == "tag" else thresholds.quarantine
        return max(score, round(least, 2)), required


class Case(Struct, gc=False):
    """What is known of a message, whoever it is for."""

    message: Message
    document: Document
    assessment: Assessment
    may_hold: bool
    """False while the site has taught too little for the model to do more than tag."""
    signals: Sequence[Signal] = ()
    reports: Mapping[str, Label] | None = None
    """The label that each user has given this very message, by reporting it."""
    message_id: str = ""
    links: Sequence[tuple[str, Link]] | None = None
    """The document's `sure_links`, if they have been worked out."""

    def weigh(self, thresholds: Thresholds) -> tuple[Action, float]:
        weight = sum(signal.weight for signal in self.signals) if self.signals else 0
        return thresholds.weigh(self.assessment, weight)


def decide(
    case: Case, recipient: str, policy: Policy, rule: Rule | None, limit: Limit | None
) -> Decision:
    """`rule` is the one that decides for this recipient, and `limit` one that they are over."""
    message, document, settings = case.message, case.document, policy.settings
    # A mailbox may be known to its server by its local part alone.
    said = case.reports and (
        case.reports.get(recipient) or case.reports.get(recipient.split("@")[0])
    )
    if said:
        case = replace(case, assessment=replace(case.assessment, taught=said), signals=())
    action, score = case.weigh(policy.thresholds)
    stop = _FATE_OF.get(settings.on_spam, "held")
    by_limits = False
    if policy.reviews and rule and rule.effect == "allow" and not _spares_from_review(rule):
        rule = None
    if message.channel == "sms" and is_opt_out(document.text):
        action, reason = "pass", Reason("opt-out")
    elif rule and (rule.kind, rule.effect) == ("to", "block"):
        action, reason, stop = "quarantine", _by_rule(rule), "reject"
    elif message.binary:
        action, reason, stop = _of_binary(policy, rule, limit)
        by_limits = not rule or rule.effect == "block"
    elif document.is_gtube():
        action, reason = "quarantine", Reason("gtube")
    elif rule and rule.effect == "block":
        action, reason = "quarantine", _by_rule(rule)
    elif rule and not is_on_content(rule):
        action, reason = "pass", _by_rule(rule)
    elif limit:
        action, reason, stop = _by_limit(limit)
    elif rule:
        action, reason, by_limits = "pass", _by_rule(rule), True
    else:
        action, reason = _by_model(case, action, policy)
        reason, by_limits = Reason("report") if said and reason is MODEL else reason, True
        if policy.reviews and action != "quarantine":
            action, reason, stop = "quarantine", Reason("review"), "held"

    if message.channel == "sms":
        # A complaint is looked for last, since that is slow and few texts need it.
        if action != "pass" and message.context.direction == "in" and is_complaint(document.text):
            action, reason = "pass", Reason("opt-out")
    elif is_role(recipient):
        action, by_limits = "pass" if action == "pass" else "tag", False
    elif stop == "held" and message.context.direction == "out":
        # Our own user is refused instead, since they would never learn of a hold.
        stop = "reject"
    fate: Fate = "observe" if settings.observe else stop if action == "quarantine" else "deliver"
    return Decision(action, fate, reason, score, policy, by_limits)


def _spares_from_review(rule: Rule) -> bool:
    """A customer chooses its own sender and words, so the rule must be meant for its account."""
    return rule.approves or rule.kind == "account" or bool(rule.account and not is_on_content(rule))


def _by_model(case: Case, action: Action, policy: Policy) -> tuple[Action, Reason]:
    on_spam, reason, may_hold = policy.settings.on_spam, MODEL, case.may_hold
    if case.signals:
        if action != policy.thresholds.weigh(case.assessment)[0]:
            # A web form that sends as its own site looks forged, so the words must agree.
            reason, may_hold = Reason("signals"), may_hold and case.assessment.score > LEANS
        # A signal that would hold any message needs no trust in the model.
        strongest = max(signal.weight for signal in case.signals)
        may_hold |= LEAST_FOR_WORDS + strongest > policy.thresholds.quarantine
    if action == "pass":
        if not case.document.overgrown:
            return action, reason
        action, reason = "tag", Reason("overgrown")
    if on_spam == "pass":
        outbound = (case.message.channel, case.message.context.direction) == ("mail", "out")
        return "pass", Reason("outbound" if outbound else "policy")
    if on_spam == "tag" or not may_hold:
        return "tag", reason
    if case.message.unfinished and action == "quarantine":
        tag, quarantine = policy.thresholds.tag, policy.thresholds.quarantine
        action, _ = case.weigh(Thresholds(tag, quarantine + math.log(UNFINISHED_COST)))
    return action, reason


def _of_binary(
    policy: Policy, rule: Rule | None, limit: Limit | None
) -> tuple[Action, Reason, Fate]:
    """A binary SMS is never held, since no reviewer could read it."""
    if rule and rule.always:
        return "quarantine", _by_rule(rule), "reject"
    if policy.refuses_binary:
        return "quarantine", Reason("binary"), "reject"
    return _by_limit(limit) if limit else ("pass", Reason("binary"), "deliver")


def _by_limit(limit: Limit) -> tuple[Action, Reason, Fate]:
    reason = Reason("limit", limit.number, limit.describe())
    return "quarantine", reason, _FATE_OF.get(limit.then, "held")


def _by_rule(rule: Rule) -> Reason:
    what = rule.kind if is_on_content(rule) else f"{rule.kind} {rule.pattern}"
    return Reason("rule", rule.id, f"{rule.effect} {what}")
