"""Allow and block rules, as they are stored."""

from typing import Literal

from msgspec import Struct

Effect = Literal["allow", "block"]
RuleKind = Literal["sender", "domain", "prefix", "phrase"]


class Rule(Struct, frozen=True):
    effect: Effect
    kind: RuleKind
    pattern: str
    recipient: str = ""
    """Empty for everyone."""
    id: int = 0
    added: float = 0
