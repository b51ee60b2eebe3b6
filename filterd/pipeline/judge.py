"""From a message to its verdict: text, rules, model, risk. No I/O, so any thread may call it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from filterd.config import Settings
from filterd.learning.learn import is_gtube
from filterd.learning.live import ChannelModel
from filterd.message import ACTIONS, Action, Assessment, Channel, Document, Message, Verdict
from filterd.policy.costs import Thresholds, probability
from filterd.policy.rulebook import Rulebook
from filterd.policy.rules import Rule
from filterd.text.mail.document import read_mail


class Judge(Struct, frozen=True):
    settings: Settings
    channels: Mapping[Channel, ChannelModel]
    rules: Rulebook

    def state(self, channel: Channel) -> str:
        """What the channel does with spam, in a sentence."""
        live, settings = self.channels[channel], self.settings.channel(channel)
        taught = f"{live.examples['ham']} ham and {live.examples['spam']} spam taught"
        if settings.observe:
            return f"observes only; {taught}"
        if live.holds:
            return f"tags and {settings.on_spam}s; {taught}"
        needed = self.settings.classifier.min_examples
        if min(live.examples.values()) >= needed:
            return f"only tags until the daemon, or `filterd train`, fits its examples; {taught}"
        return f"only tags until it has learned {needed} of each; {taught}"

    def read(self, content: bytes | str) -> Document:
        if isinstance(content, str):
            return Document(content)
        return read_mail(content, self.settings.mail.subject_tag)

    def verdict(
        self, message: Message, document: Document, *, explain: bool = False
    ) -> tuple[Verdict, Sequence[str]]:
        """Also return the recipients to hold for, when rules tell recipients apart.

        The verdict is then the mildest that any recipient is due.
        """
        model = self.channels[message.channel].model
        verdict, held = self._ruled(message, document, model.assess(document))
        if explain:
            verdict.terms = model.explain(document)
        return verdict, held

    def verdicts(
        self, messages: Sequence[Message], documents: Sequence[Document], *, explain: bool = False
    ) -> list[tuple[Verdict, Sequence[str]]]:
        """The same for many messages of one channel, scored in one pass."""
        if not messages:
            return []
        model = self.channels[messages[0].channel].model
        judged = list(map(self._ruled, messages, documents, model.assess_all(documents)))
        if explain:
            for (verdict, _), document in zip(judged, documents, strict=True):
                verdict.terms = model.explain(document)
        return judged

    def _ruled(
        self, message: Message, document: Document, assessment: Assessment
    ) -> tuple[Verdict, Sequence[str]]:
        action, score = Thresholds.of(self.settings.channel(message.channel)).weigh(assessment)
        reason = "model"
        held: Sequence[str] = ()
        if action == "quarantine" and not self.channels[message.channel].holds:
            action = "tag"
        elif action == "pass" and document.overgrown:
            action, reason = "tag", "overgrown"
        if is_gtube(document):
            action, reason = "quarantine", "gtube"
        elif self.rules and (rules := self.rules.deciding(message, document)):
            due = {
                recipient: _ruling(rules[recipient]) if recipient in rules else (action, reason)
                for recipient in message.recipients or [""]
            }
            action, reason = min(due.values(), key=lambda ruling: ACTIONS.index(ruling[0]))
            if action != "quarantine":
                held = [recipient for recipient, (own, _) in due.items() if own == "quarantine"]
        return Verdict(action, probability(score), score, reason), held


def _ruling(rule: Rule) -> tuple[Action, str]:
    # A phrase is message text, and the reason is logged, so the rule's number stands for it.
    what = rule.kind if rule.kind == "phrase" else f"{rule.kind} {rule.pattern}"
    action: Action = "pass" if rule.effect == "allow" else "quarantine"
    return action, f"rule {rule.id}: {rule.effect} {what}"
