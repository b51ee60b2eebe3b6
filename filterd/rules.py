"""Allow and block rules: their one written form, and which of them decides a message.

A recipient's own rule comes before one for everyone. Then the narrowest match wins: the sender,
the longest domain or number prefix, a phrase. Between phrases, allow wins.
"""

import re
from collections.abc import Iterator, Sequence

import ahocorasick

from filterd.errors import InputError
from filterd.message import Document, Message
from filterd.store.rules import Effect, Kind, Rule
from filterd.text.fold import fold_text

MAX_PATTERN = 320

_NUMBER = re.compile(r"\+?[0-9][0-9 ()-]*")
_DOMAIN = re.compile(r"[\w-]+(\.[\w-]+)*")


def _address(text: str) -> str:
    """One form for an address or a number, however it was typed or sent."""
    text = text.strip().strip("<>").lower()
    return re.sub(r"\D", "", text) if _NUMBER.fullmatch(text) else text


def _phrase(text: str) -> str:
    return "".join(fold_text(text, digits=True).split())


def make_rule(effect: Effect, kind: Kind, pattern: str, recipient: str = "") -> Rule:
    """Check what an operator typed, and bring it to the form that is matched."""
    pattern = pattern.strip() if kind == "phrase" else _address(pattern)
    if kind == "domain":
        pattern = pattern.lstrip("*@.").rstrip(".")
    if max(len(pattern), len(recipient)) > MAX_PATTERN or not (pattern + recipient).isprintable():
        raise InputError(f"a rule takes at most {MAX_PATTERN} printable characters on one line")
    if not (_phrase(pattern) if kind == "phrase" else pattern):
        raise InputError("the pattern is empty")
    if kind == "domain" and not _DOMAIN.fullmatch(pattern):
        raise InputError("that is not a domain; for one address use a sender rule")
    if kind == "prefix" and not pattern.isdigit():
        raise InputError("that is not a number prefix")
    if kind == "sender" and pattern.startswith(("@", "*")):
        raise InputError("that is not a sender; for a whole domain use a domain rule")
    return Rule(effect, kind, pattern, _address(recipient))


class Rulebook:
    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        self._any = bool(rules)
        self._senders: dict[tuple[Kind, str], list[Rule]] = {}
        self._phrases = ahocorasick.Automaton()
        for rule in rules:
            if rule.kind == "phrase":
                phrase = _phrase(rule.pattern)
                self._phrases.add_word(phrase, (*self._phrases.get(phrase, ()), rule))
            else:
                self._senders.setdefault((rule.kind, rule.pattern), []).append(rule)
        self._phrases.make_automaton()

    def __bool__(self) -> bool:
        return self._any

    def deciding(self, message: Message, document: Document) -> dict[str, Rule]:
        """The rule for each recipient that has one. With no recipients, the key is empty."""
        first: dict[str, Rule] = {}
        for rule in self._matching(_address(message.sender)[-MAX_PATTERN:], document):
            first.setdefault(rule.recipient, rule)
        if not first:
            return {}
        return {
            recipient: own
            for recipient in message.recipients or [""]
            if (own := first.get(_address(recipient)) or first.get(""))
        }

    def _matching(self, sender: str, document: Document) -> Iterator[Rule]:
        """Narrowest first."""
        yield from self._senders.get(("sender", sender), ())
        if "@" in sender:
            labels = sender.rpartition("@")[2].rstrip(".").split(".")
            for start in range(len(labels)):
                yield from self._senders.get(("domain", ".".join(labels[start:])), ())
        elif sender.isdigit():
            for end in range(len(sender), 0, -1):
                yield from self._senders.get(("prefix", sender[:end]), ())
        if len(self._phrases):
            text = _phrase(f"{document.subject} {document.text}")
            found = {rule for _, rules in self._phrases.iter(text) for rule in rules}
            yield from sorted(found, key=lambda rule: (rule.effect != "allow", rule.id))
