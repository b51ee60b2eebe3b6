"""Allow and block rules: their one written form, and which of them decides a message.

A recipient's own rule comes before one for everyone. Then the narrowest match wins: the sender,
the longest domain or number prefix, a phrase. Between phrases, allow wins.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

import ahocorasick

from filterd.errors import InputError
from filterd.message import Document, Message
from filterd.policy.rules import Effect, Rule, RuleKind
from filterd.text.fold import fold_text

MAX_PATTERN = 320

_LETTER = r"[^\W\d_\u2e80-\U0010ffff]"
"""Of a script that puts spaces between its words."""

_NAMED = re.compile(r"[^<>]*<([^<>]*)>")
_MAILBOX = re.compile(r"[^\s@,;<>*]+@[^\s@,;<>*]+")
_NUMBER = re.compile(r"\+?[0-9][0-9 ()-]*")
_DOMAIN = re.compile(r"[\w-]+(\.[\w-]+)*")


def _address(text: str) -> str:
    """One form for an address or a number, however it was typed or sent."""
    text = text.strip().strip("<>").lower()
    return re.sub(r"\D", "", text) if _NUMBER.fullmatch(text) else text


def _phrase(text: str) -> str:
    return "".join(fold_text(text, digits=True).split())


@lru_cache(maxsize=4096)
def _whole_words(phrase: str) -> re.Pattern[str]:
    """Spaces do not count in a phrase, but "cialis" must not be found in "specialist"."""
    before = f"(?<!{_LETTER})" if re.match(_LETTER, phrase[0]) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, phrase[-1]) else ""
    return re.compile(before + r"\s?".join(map(re.escape, phrase)) + after)


def _typed(text: str) -> str:
    """An address as it is pasted from a mail reader, or typed with a Chinese keyboard."""
    text = unicodedata.normalize("NFKC", text).replace("。", ".").strip()
    return _address(named[1] if (named := _NAMED.fullmatch(text)) else text)


def _is_one_party(address: str) -> bool:
    """A mailbox, a number, or the name that an SMS gives as its sender."""
    return bool(_MAILBOX.fullmatch(address)) or not re.search("[@*,;]", address)


def make_rule(effect: Effect, kind: RuleKind, pattern: str, recipient: str = "") -> Rule:
    """Check what an operator typed, and bring it to the form that is matched."""
    pattern, recipient = pattern.strip() if kind == "phrase" else _typed(pattern), _typed(recipient)
    if kind == "phrase":
        # The full-width space is not printable.
        pattern = " ".join(pattern.split())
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
    if kind == "sender" and not _is_one_party(pattern):
        raise InputError("that is not one sender; for a whole domain use a domain rule")
    if not _is_one_party(recipient):
        raise InputError("the recipient is not one address or number")
    return Rule(effect, kind, pattern, recipient)


class Rulebook:
    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        self._any = bool(rules)
        self._senders: dict[tuple[RuleKind, str], list[Rule]] = {}
        self._phrased: dict[str, list[Rule]] = {}
        self._phrases = ahocorasick.Automaton()
        for rule in rules:
            if rule.kind == "phrase":
                phrase = _phrase(rule.pattern)
                self._phrases.add_word(phrase, phrase)
                self._phrased.setdefault(phrase, []).append(rule)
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
        if self._phrased:
            words = fold_text(f"{document.subject} {document.text}", digits=True).split()
            found = [
                rule
                for phrase in {phrase for _, phrase in self._phrases.iter("".join(words))}
                if _whole_words(phrase).search(" ".join(words))
                for rule in self._phrased[phrase]
            ]
            yield from sorted(found, key=lambda rule: (rule.effect != "allow", rule.id))
