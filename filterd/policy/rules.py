"""Allow and block rules: what one is, and checking one that an operator has typed."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from filterd import addresses
from filterd.errors import InputError
from filterd.message import Direction
from filterd.policy.kinds import KINDS

MAX_PATTERN = 500

_MIXED = "part of that rule is only for mail, and part only for SMS"

Effect = Literal["allow", "block"]


class Rule(Struct, frozen=True, gc=False):
    effect: Effect
    kind: str
    """A key of `KINDS`."""
    pattern: str = ""
    recipient: str = ""
    """This, `account`, `domain` and `direction` are the rule's scope. An empty one covers all."""
    id: int = 0
    added: float = 0
    account: str = ""
    domain: str = ""
    direction: Direction | Literal[""] = ""
    always: bool = False
    """No allow rule overrides it."""
    list: str = ""
    """The name of the list that it belongs to."""
    transactional: bool = False
    """Only for a template: its messages go even to those who have opted out."""

    @property
    def approves(self) -> bool:
        return self.kind == "template" and self.effect == "allow"

    def describe(self, pattern: str = "") -> str:
        """The rule in words. A `pattern`, if given, is shown in place of its own."""
        scope = (
            self.recipient and f"for {self.recipient}",
            self.account and f"for account {self.account}",
            self.domain and f"for domain {self.domain}",
            self.direction and f"{self.direction}bound",
            "always" if self.always else "",
            "transactional" if self.transactional else "",
            self.list and f"in the list {self.list}",
        )
        return " ".join((self.effect, self.kind, pattern or self.pattern, *filter(None, scope)))


def checked_form(typed: Rule) -> Rule:
    """All of a rule but its pattern, in canonical form. `InputError` if it could never apply."""
    if typed.kind not in KINDS:
        raise InputError(f"the kind of a rule is one of: {', '.join(KINDS)}")
    if typed.always and typed.effect != "block":
        raise InputError("only a block rule can apply always")
    if typed.transactional and (typed.effect, typed.kind) != ("allow", "template"):
        raise InputError("only an allowed template can be transactional")
    scope = {}
    for name, parse in (
        ("recipient", addresses.typed_address),
        ("account", addresses.typed_account),
        ("domain", addresses.typed_domain),
    ):
        text = _one_line(getattr(typed, name))
        try:
            scope[name] = text and parse(text)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
    form = replace(typed, pattern="", id=0, added=0, list=_one_line(typed.list), **scope)
    if form.recipient and form.kind == "to":
        raise InputError("a to rule names its recipient in its pattern")
    if form.account and form.kind == "account":
        raise InputError("an account rule names its account in its pattern")
    by_sms = form.recipient.isdigit() or form.kind in ("prefix", "template")
    if by_sms and (form.domain or "@" in form.recipient or KINDS[form.kind].mail_only):
        raise InputError(_MIXED)
    inbound = form.direction == "in" and form.recipient and form.domain
    if inbound and form.domain not in addresses.parents(addresses.domain_of(form.recipient)):
        raise InputError("that recipient is not in that domain")
    return form


def check_fit(form: Rule, patterns: Iterable[str]) -> None:
    """`InputError` if a pattern is only for mail and the scope only for SMS, or the reverse."""
    if form.kind in ("sender", "to") and (form.recipient or form.domain):
        for_mail = not form.recipient.isdigit()
        for pattern in patterns:
            if pattern.isdigit() if for_mail else "@" in pattern:
                raise InputError(f"{pattern!r}: {_MIXED}")


def checked_pattern(kind: str, text: str) -> str:
    """The pattern in canonical form. `InputError` if it could never match."""
    if not (text := _one_line(text)):
        raise InputError("the pattern is empty")
    return KINDS[kind].parse(text)


def _one_line(text: str) -> str:
    # Split first, since the full-width space is not printable.
    text = " ".join(text.split())
    if len(text) > MAX_PATTERN or not text.isprintable():
        raise InputError(f"a rule takes at most {MAX_PATTERN} printable characters on one line")
    return text
