"""From a decision for each recipient to the one thing that a gateway can do with the message."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from filterd.addresses import canonical_address, is_role
from filterd.message import ACTIONS, Action, Evidence, Message, Signal
from filterd.policy.costs import probability
from filterd.policy.decide import Decision, Fate
from filterd.policy.limits import Charge

_GOES_ON = ("deliver", "observe")


class Outcome(Struct, gc=False):
    """What a gateway must now do with a message."""

    fate: Fate
    decision: Decision
    """The mildest among those who get the message or, if nobody does, the one that stops it."""
    decisions: Sequence[Decision]
    """One for each recipient, in order."""
    held: Sequence[str] = ()
    """The recipients whose copy is safely in the quarantine."""
    rejected: Sequence[str] = ()
    """With fate `deliver`, the message goes to all but these and the held."""
    spared: Sequence[str] = ()
    """With fate `reject`, the recipients who are never refused, and must get it all the same."""
    id: str = ""
    """The id of the kept copy, if there is one."""
    charges: Sequence[Charge] = ()
    """What was counted against the limits, to give back if the next hop does not take it."""
    terms: Sequence[Evidence] = ()
    """Worked out only on request."""
    signals: Sequence[Signal] = ()
    entry: Any = None
    """In the journal, for what the next hop answers."""

    @property
    def is_refused(self) -> bool:
        return self.fate in ("reject", "deferred")

    @property
    def is_delivered_to_all(self) -> bool:
        return self.fate in _GOES_ON and not (self.held or self.rejected)


def _harshness(decision: Decision) -> tuple[bool, int]:
    return decision.fate != "observe", ACTIONS.index(decision.action)


def combine(message: Message, decisions: Sequence[Decision]) -> Outcome:
    first = decisions[0]
    if len(decisions) == 1 and first.fate in _GOES_ON:
        return Outcome(first.fate, first, decisions)
    if not message.route:
        # The caller keeps the message, and is only given the verdict.
        mildest = min(decisions, key=_harshness)
        return Outcome("observe" if mildest.fate == "observe" else "deliver", mildest, decisions)
    due = dict(zip(message.recipients or [""], decisions, strict=True))
    going = {to: decision for to, decision in due.items() if decision.fate in _GOES_ON}
    stopped = {to: decision for to, decision in due.items() if to not in going}
    is_mail = message.channel == "mail"
    roles = [to for to in going if is_mail and is_role(canonical_address(to))]

    # No protocol can ask for another try for some recipients alone.
    if not roles and (later := [each for each in stopped.values() if each.fate == "deferred"]):
        return Outcome("deferred", later[0], decisions)
    rejected = [to for to, decision in stopped.items() if decision.fate != "held"]
    # Nor can SMTP refuse a mail for some, once it has been sent. Our own sender must be told, so
    # theirs is refused whole. Any other is held for those who would have refused it.
    if len(rejected) == len(due) or (rejected and is_mail and message.context.direction == "out"):
        return Outcome("reject", stopped[rejected[0]], decisions, rejected=rejected, spared=roles)
    if is_mail:
        rejected = []
    held = [to for to in stopped if not rejected or stopped[to].fate == "held"]
    if not going:
        return Outcome("held", stopped[held[0]], decisions, held, rejected)
    mildest = min(going.values(), key=_harshness)
    return Outcome(mildest.fate, mildest, decisions, held, rejected)


class RecipientVerdict(Struct, omit_defaults=True):
    recipient: str
    action: Action
    fate: Fate
    reason: str
    policy: str = ""


class Verdict(Struct, gc=False, omit_defaults=True):
    """An outcome as `check` and the HTTP API give it."""

    action: Action
    probability: float
    score: float
    reason: str
    terms: Sequence[Evidence]
    policy: str = ""
    recipients: list[RecipientVerdict] | None = None
    """Where there are several."""
    signals: Sequence[Signal] | None = None

    @classmethod
    def of(cls, message: Message, outcome: Outcome) -> "Verdict":
        decision = outcome.decision
        verdict = cls(
            decision.action,
            probability(decision.score),
            decision.score,
            str(decision.reason),
            outcome.terms,
            decision.policy.name,
            signals=outcome.signals or None,
        )
        if len(message.recipients) > 1:
            verdict.recipients = [
                RecipientVerdict(to, own.action, own.fate, str(own.reason), own.policy.name)
                for to, own in zip(message.recipients, outcome.decisions, strict=True)
            ]
        return verdict
