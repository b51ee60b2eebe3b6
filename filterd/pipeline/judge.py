"""From a message to a decision for each recipient: read, assess, match the rules, decide.

It changes nothing, so any thread may call it. It waits only to read a mail's files.
"""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct

from filterd.config import Settings
from filterd.learning.live import ChannelModel
from filterd.message import Assessment, Channel, Document, Evidence, Message, Signal
from filterd.pipeline.live_reports import Reports
from filterd.policy import bait, origin, signals
from filterd.policy.correspondents import Correspondents
from filterd.policy.decide import Case, Decision, Reason, decide
from filterd.policy.kinds import Subject
from filterd.policy.limits import Limit, Limits
from filterd.policy.outcome import Outcome, combine
from filterd.policy.policies import Policies
from filterd.policy.rulebook import Rulebook
from filterd.policy.rules import Rule
from filterd.policy.scope import Envelope
from filterd.text.links import sure_links
from filterd.text.mail.document import Skimmed, skim_mail

_NOTHING = Document("")
_NO_RULES: Mapping[str, Rule] = {}


class Judgement(Struct, gc=False):
    """A message's decisions before the limits, and what it takes to decide again with them."""

    case: Case
    envelope: Envelope
    rules: Mapping[str, Rule]
    decisions: list[Decision]
    terms: Sequence[Evidence] = ()

    def limited(self) -> dict[int, bool]:
        """The place of each recipient to whom the limits apply, and whether one may hold."""
        may_hold = {}
        for place, decision in enumerate(self.decisions):
            if decision.counts:
                rule = self.rules.get(self.envelope.recipients[place])
                may_hold[place] = not (self.case.message.binary or (rule and rule.approves))
        return may_hold

    def outcome(self, over: Mapping[int, Limit] | None = None) -> Outcome:
        """`over` has the limit that each recipient is over, by their place in the envelope."""
        decisions = self.decisions
        if over:
            decisions = decisions.copy()
            for place, limit in over.items():
                to, policy = self.envelope.recipients[place], decisions[place].policy
                decisions[place] = decide(self.case, to, policy, self.rules.get(to), limit)
        outcome = combine(self.case.message, decisions)
        outcome.terms, outcome.signals = self.terms, self.case.signals
        return outcome


class Judge(Struct, frozen=True):
    settings: Settings
    policies: Policies
    limits: Limits
    channels: Mapping[Channel, ChannelModel]
    rules: Rulebook
    known: Correspondents
    reports: Reports

    def state(self, channel: Channel) -> str:
        """What the channel does with spam, in a sentence."""
        live, settings = self.channels[channel], self.settings.channel(channel)
        notes = f"{live.examples['ham']} ham and {live.examples['spam']} spam taught"
        if names := [table.name for table in self.settings.policy if table.can_cover(channel)]:
            notes += f"; policies: {', '.join(names[:10])}{', …' * (len(names) > 10)}"
        if settings.observe:
            return f"observes only; {notes}"
        if settings.on_spam in ("tag", "pass"):
            return f"{'only tags' if settings.on_spam == 'tag' else 'passes'} spam; {notes}"
        if live.holds:
            return f"tags and {settings.on_spam}s; {notes}"
        needed = self.settings.classifier.min_examples
        if min(live.examples.values()) >= needed:
            return f"only tags until the daemon, or `filterd train`, fits its examples; {notes}"
        return f"only tags until it has learned {needed} of each; {notes}"

    def skim(self, mail: bytes) -> Skimmed:
        return skim_mail(mail, self.settings.mail.subject_tag)

    def read(self, content: bytes | str) -> Document:
        return Document(content) if isinstance(content, str) else self.skim(content).whole()

    def one(
        self, message: Message, document: Document | None = None, *, explain: bool = False
    ) -> Judgement:
        """`document` is the message's, if it has been read."""
        if document is None:
            document = self.read(message.content)
        live, envelope, rules = self.channels[message.channel], Envelope.of(message), _NO_RULES
        source, found = self._signals(message.content, envelope, document)
        # The search for a worse passage is skipped if the score is high enough. But a signal may
        # lower the score, and then the passage matters again.
        enough = math.inf if found else self.policies.highest_tag
        case = Case(message, document, live.model.assess(document, enough), live.holds, found)
        if message.route:
            # A kept copy needs them, and they are still in the cache now.
            case.links = sure_links(document)
        if isinstance(raw := message.content, bytes):
            case.message_id = source.message_id if source else origin.message_id(raw)
            case.reports = self.reports.get(document.identity()) if self.reports else None
        if not self.rules.is_empty:
            words = live.model.recipe.words
            subject = Subject(
                envelope, document, message.content, words, source, message.unfinished
            )
            rules = self.rules.deciding(subject)
        judgement = self._judgement(case, envelope, rules)
        if explain:
            judgement.terms = live.model.explain(document)
        return judgement

    def _signals(
        self, content: bytes | str, envelope: Envelope, document: Document
    ) -> tuple[origin.Origin | None, Sequence[Signal]]:
        if isinstance(content, str) or envelope.direction == "out":
            source, findings = None, list(bait.findings(document, frozenset()))
        else:
            source = origin.origin_of(content, self.settings.mail)
            ours = origin.own_domains(self.settings.mail.local_domains)
            findings = origin.findings(source, envelope, document, ours, self.known)
            is_ours = source.is_authentic and source.domain in ours
            findings += bait.findings(document, frozenset() if is_ours else ours)
        return source, signals.weighed(findings, self.settings.signals) if findings else ()

    def early(self, message: Message) -> Judgement:
        """What can be decided from the envelope, before there is any content."""
        envelope = Envelope.of(message)
        case = Case(message, _NOTHING, Assessment(0.0, taught="ham"), False)
        return self._judgement(case, envelope, self.rules.deciding_early(envelope))

    def barring(self, message: Message) -> dict[str, Rule]:
        """The `to` rule of each recipient to whom this text must not be sent."""
        if not self.rules.names_recipients or not self.rules.deciding_early(Envelope.of(message)):
            return {}
        judged = self.one(message)
        return {
            to: rule
            for to, key, decision in zip(
                message.recipients, judged.envelope.recipients, judged.decisions, strict=True
            )
            if decision.fate == "reject" and (rule := judged.rules.get(key)) and rule.kind == "to"
        }

    def spares_an_account(self, message: Message) -> bool:
        """Whether a recipient whom a `to` rule refuses might be accepted from some account."""
        rules = (rule for to in Envelope.of(message).recipients for rule in self.rules.naming(to))
        return any(rule.account and rule.effect == "allow" for rule in rules) or any(
            table.accounts and table.observe is not None for table in self.settings.policy
        )

    def failed(self, message: Message) -> Judgement:
        """A message that a bug kept from being judged passes, unless it must not be sent."""
        judgement = self.early(message)
        for decision in judgement.decisions:
            if decision.action == "pass":
                decision.reason, decision.score = Reason("error"), 0.0
        return judgement

    def _judgement(self, case: Case, envelope: Envelope, rules: Mapping[str, Rule]) -> Judgement:
        decisions = []
        for to in envelope.recipients:
            decisions.append(decide(case, to, self.policies.of(envelope, to), rules.get(to), None))
        return Judgement(case, envelope, rules, decisions)
