"""From a decision for each recipient to the one thing that a gateway can do with the message."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from filterd.addresses import canonical_address, is_role
from filterd.message import ACTIONS, Action, Evidence, Message, Signal
from filterd.policy.costs import probability
from filterd.policy.decide import GOES_ON, Decision, Fate
from filterd.policy.limits import Charge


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
    charges: Sequence[tuple[Charge, int]] = ()
    """What was counted against the limits, to give back if the next hop does not take it."""
    terms: Sequence[Evidence] = ()
    """Worked out only on request."""
    signals: Sequence[Signal] = ()
    entry: Any = None
    """Its entry in the journal, which is yet to record the next hop's answer."""

    @property
    def is_refused(self) -> bool:
        return self.fate in ("reject", "deferred")

    @property
    def is_delivered_to_all(self) -> bool:
        return self.fate in GOES_ON and not (self.held or self.rejected)


def _harshness(decision: Decision) -> tuple[bool, int]:
    return decision.fate != "observe", ACTIONS.index(decision.action)


def combine(message: Message, decisions: Sequence[Decision]) -> Outcome:
    first = decisions[0]
    if len(decisions) == 1 and first.fate in GOES_ON:
        return Outcome(first.fate, first, decisions)
    if not message.route:
        # The caller keeps the message, and is only given the verdict.
        mildest = min(decisions, key=_harshness)
        return Outcome("observe" if mildest.fate == "observe" else "deliver", mildest, decisions)
    due = dict(zip(message.recipients or [""], decisions, strict=True))
    is_mail = message.channel == "mail"
    going: list[Decision] = []
    roles: list[str] = []
    held: list[str] = []
    rejected: list[str] = []
    deferred = None
    for to, decision in due.items():
        if decision.fate in GOES_ON:
            going.append(decision)
            if is_mail and is_role(canonical_address(to)):
                roles.append(to)
        elif decision.fate == "held":
            held.append(to)
        else:
            rejected.append(to)
            if decision.fate == "deferred":
                deferred = deferred or decision

    # No protocol can ask for another try for some recipients alone.
    if deferred and not roles:
        return Outcome("deferred", deferred, decisions)
    # Nor can SMTP refuse a mail for only some recipients once its content has been sent. Our own
    # user must be told, so their mail is refused whole. Other mail is held in place of a refusal.
    if len(rejected) == len(due) or (rejected and is_mail and message.context.direction == "out"):
        return Outcome("reject", due[rejected[0]], decisions, rejected=rejected, spared=roles)
    if rejected and is_mail:
        held, rejected = [to for to in due if due[to].fate not in GOES_ON], []
    if not going:
        return Outcome("held", due[held[0]], decisions, held, rejected)
    mildest = min(going, key=_harshness)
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
