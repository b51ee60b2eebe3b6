"""The people who may sign in, and their sessions. Passwords and tickets come here as hashes."""

import time
from typing import Literal

from msgspec import Struct

from filterd.errors import InputError
from filterd.store import audit
from filterd.store.audit import Event
from filterd.store.engine import Engine, Row, Transaction

Role = Literal["viewer", "reviewer", "admin"]
Purpose = Literal["session", "link"]


class User(Struct, frozen=True):
    name: str
    role: Role
    domains: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()


class Session(Struct, frozen=True):
    name: str
    login: str
    """The user's name, or empty for one who came in with the token."""


_COLUMNS = "name, role, domains, accounts"


def _user(row: Row) -> User:
    name, role, *limits = row
    domains, accounts = (tuple(filter(None, each.split("\n"))) for each in limits)
    return User(name, role, domains, accounts)


def _change(transaction: Transaction, name: str, event: Event, sql: str, *values: str) -> None:
    """Run a statement on one user, end their sessions, and record the event."""
    if not transaction.run(sql, (*values, name)):
        raise InputError("there is no such user")
    transaction.run("DELETE FROM sessions WHERE login = ?", (name,))
    audit.record(transaction, event)


class Users:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def every(self) -> list[User]:
        with self._engine.read() as transaction:
            return list(map(_user, transaction.rows(f"SELECT {_COLUMNS} FROM users ORDER BY name")))

    def find(self, name: str) -> tuple[User, str] | None:
        """The user, and the hash of their password."""
        with self._engine.read() as transaction:
            rows = transaction.rows(f"SELECT {_COLUMNS}, secret FROM users WHERE name = ?", (name,))
        return (_user(rows[0][:-1]), rows[0][-1]) if rows else None

    def add(self, user: User, secret: str, event: Event) -> None:
        with self._engine.write() as transaction:
            if not transaction.run(
                f"INSERT INTO users ({_COLUMNS}, secret) VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT DO NOTHING",
                (user.name, user.role, "\n".join(user.domains), "\n".join(user.accounts), secret),
            ):
                raise InputError("there is a user of that name already")
            audit.record(transaction, event)

    def set_secret(self, name: str, secret: str, event: Event) -> None:
        with self._engine.write() as transaction:
            _change(transaction, name, event, "UPDATE users SET secret = ? WHERE name = ?", secret)

    def remove(self, name: str, event: Event) -> None:
        """Remove a user. Their events stay, but a later user of that name will not own them."""
        with self._engine.write() as transaction:
            _change(transaction, name, event, "DELETE FROM users WHERE name = ?")
            transaction.run("UPDATE events SET login = '' WHERE login = ?", (name,))

    def begin(self, ticket: str, purpose: Purpose, session: Session, seconds: float) -> None:
        now = time.time()
        with self._engine.write() as transaction:
            transaction.run("DELETE FROM sessions WHERE expires < ?", (now,))
            transaction.run(
                "INSERT INTO sessions (ticket, purpose, name, login, expires)"
                " VALUES (?, ?, ?, ?, ?)",
                (ticket, purpose, session.name, session.login, now + seconds),
            )

    def session(self, ticket: str) -> Session | None:
        with self._engine.read() as transaction:
            rows = transaction.rows(
                f"SELECT name, login FROM {_VALID}", (ticket, "session", time.time())
            )
        return Session(*rows[0]) if rows else None

    def end(self, ticket: str, purpose: Purpose) -> Session | None:
        """Delete a session and return it. Of two calls at once, only one gets it."""
        with self._engine.write() as transaction:
            rows = transaction.rows(
                f"DELETE FROM {_VALID} RETURNING name, login", (ticket, purpose, time.time())
            )
        return Session(*rows[0]) if rows else None


_VALID = "sessions WHERE ticket = ? AND purpose = ? AND expires > ?"
