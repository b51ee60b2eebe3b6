"""Which messages a policy, a limit or a rule is for."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Generic, TypeVar

from msgspec import Struct

from filterd.addresses import canonical_account, canonical_address, domain_of, parents
from filterd.config import ScopeSettings
from filterd.message import Channel, Direction, Message

_T = TypeVar("_T")


class Envelope(Struct, gc=False):
    """A message's context and addresses, each in its canonical form."""

    channel: Channel
    direction: Direction
    account: str
    client: str
    sender: str
    recipients: list[str]
    """In the message's order. A message that names none has one, which is empty."""

    @classmethod
    def of(cls, message: Message) -> "Envelope":
        context = message.context
        return cls(
            message.channel,
            context.direction,
            context.account and canonical_account(context.account),
            context.client,
            message.sender and canonical_address(message.sender),
            list(map(canonical_address, message.recipients)) or [""],
        )

    def domains(self, recipient: str) -> list[str]:
        """The recipient's domain and its parents, and those of a sender who is our own."""
        found = parents(domain_of(recipient))
        return found + parents(domain_of(self.sender)) if self.direction == "out" else found


class _Candidates(Struct, Generic[_T]):
    """The things that are for one channel, direction and account."""

    things: list[_T]
    scopes: list[ScopeSettings]
    name_recipients: bool
    """Whether any of them is only for certain recipients or domains."""

    def covering(self, envelope: Envelope, recipient: str) -> Iterator[_T]:
        domains = envelope.domains(recipient)
        for thing, scope in zip(self.things, self.scopes, strict=True):
            if (not scope.recipients or recipient in scope.recipients) and (
                not scope.domains or not scope.domains.isdisjoint(domains)
            ):
                yield thing


class Scoped(Generic[_T]):
    """Things that each have a scope, in order."""

    def __init__(self, things: Iterable[tuple[ScopeSettings, _T]]) -> None:
        self._things = list(things)
        # With a policy for each of hundreds of accounts, a message still meets only its own.
        self._candidates: Callable[[Channel, Direction, str], _Candidates[_T]] = lru_cache(4096)(
            self._narrowed
        )

    def covering(self, envelope: Envelope, recipient: str) -> Iterator[_T]:
        found = self._candidates(envelope.channel, envelope.direction, envelope.account)
        return found.covering(envelope, recipient) if found.name_recipients else iter(found.things)

    def _narrowed(self, channel: Channel, direction: Direction, account: str) -> _Candidates[_T]:
        found: _Candidates[_T] = _Candidates([], [], False)
        for scope, thing in self._things:
            if (
                scope.channel in (None, channel)
                and scope.direction in (None, direction)
                and (not scope.accounts or account in scope.accounts)
            ):
                found.things.append(thing)
                found.scopes.append(scope)
                found.name_recipients |= bool(scope.recipients or scope.domains)
        return found
