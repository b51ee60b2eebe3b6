"""Managing the people who sign in. A wrong request raises `InputError`, and every call blocks."""

import re
from collections.abc import Sequence
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from filterd import addresses
from filterd.errors import InputError
from filterd.store import Store
from filterd.store.audit import Actor, Event
from filterd.store.reach import Reach
from filterd.store.users import Role, User

MIN_PASSWORD, MAX_PASSWORD = 8, 1000

# The least that OWASP advises for Argon2id. The library's own default takes 64 MB for each try.
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)
_NAME = re.compile(r"\w[\w.@-]{0,39}")


def canonical_name(text: str) -> str:
    return addresses.plain(text).lower()


def reach_of(user: User) -> Reach:
    return Reach(user.name, user.domains, user.accounts)


def checked_user(name: str, role: Role, domains: Sequence[str], accounts: Sequence[str]) -> User:
    if not _NAME.fullmatch(name := canonical_name(name)):
        raise InputError("a name has up to 40 letters, digits, dots, hyphens and @")
    if not all(account.isprintable() for account in accounts):
        raise InputError("that is not one account")
    own_domains = sorted(set(map(addresses.typed_domain, domains)))
    own_accounts = sorted(set(map(addresses.typed_account, accounts)))
    return User(name, role, tuple(own_domains), tuple(own_accounts))


def add(store: Store, actor: Actor, user: User, password: str) -> None:
    detail = " ".join((user.name, user.role, *user.domains, *user.accounts))
    store.users.add(user, _hashed(password), Event.new(actor, "change user", detail))


def set_password(store: Store, actor: Actor, name: str, password: str) -> None:
    name = canonical_name(name)
    store.users.set_secret(name, _hashed(password), Event.new(actor, "change user", name))


def remove(store: Store, actor: Actor, name: str) -> None:
    name = canonical_name(name)
    store.users.remove(name, Event.new(actor, "remove user", name))


def find(store: Store, name: str) -> tuple[User, str] | None:
    return store.users.find(name) if _NAME.fullmatch(name := canonical_name(name)) else None


def is_password(secret: str | None, password: str) -> bool:
    """Check a password. For a user who does not exist, `secret` is `None` and it takes as long."""
    try:
        return _HASHER.verify(secret or _decoy(), _bytes(password)) and bool(secret)
    except VerificationError:
        return False


def _hashed(password: str) -> str:
    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise InputError("a password has 8 to 1,000 characters")
    return _HASHER.hash(_bytes(password))


def _bytes(password: str) -> bytes:
    return password[: MAX_PASSWORD + 1].encode(errors="replace")


@cache
def _decoy() -> str:
    return _HASHER.hash("")
