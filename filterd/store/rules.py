"""The stored allow and block rules, and a log of which have changed.

The counter `rules` numbers both the rules and the changes. A process that has the rules in memory
asks the log what has changed since, and reads them all again only after a large import.

Each row names the event that last changed it, so that an undo leaves later changes alone. It also
says whether a recipient made the rule on their own page.

A `form` is a rule with no pattern: the effect, kind and scope that several patterns share.
"""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct, msgpack
from msgspec.structs import astuple, replace

from filterd.errors import InputError
from filterd.policy.rules import Rule
from filterd.store import audit, counters
from filterd.store.audit import Event
from filterd.store.engine import Engine, Row, Transaction, slots
from filterd.store.ids import first_id
from filterd.store.reach import EVERYTHING, Reach
from filterd.store.states import BATCH, batches

MAX_CHANGES = 50_000
"""Past this many changed rules, a process reads them all again."""
LOGGED = 2000
"""How many entries the log keeps."""

_FIELDS = Rule.__struct_fields__
_COLUMNS = ", ".join(_FIELDS)
_STORED = (*_FIELDS, "event", "by_recipient")
_WHOLE = ", ".join(_STORED)
_FORM = [field for field in _FIELDS if field not in ("pattern", "id")]
_SCOPE = "recipient, account, domain, always"
_MATCH = "list, kind, pattern, recipient, account, domain, direction"


class Version(NamedTuple):
    serial: int
    made: float
    """When the change was made. A restored store reuses its serials, and this tells them apart."""


class Changes(Struct):
    since: Version
    until: Version
    ids: frozenset[int]
    rules: list[Rule]
    """Those of `ids` that still exist, as they are now."""


class Imported(Struct):
    added: int
    known: int
    removed: int
    first: int
    last: int
    """The added rules, and no others, have numbers in this range."""


class RuleList(Struct):
    form: Rule
    count: int


def _rule(row: Row) -> Rule:
    return Rule(*row[:-3], bool(row[-3]), row[-2], bool(row[-1]))  # type: ignore[call-arg]


def _select(transaction: Transaction, condition: str, values: Sequence[object]) -> list[Rule]:
    rows = transaction.rows(f"SELECT {_COLUMNS} FROM rules WHERE {condition}", values)
    return list(map(_rule, rows))


class Rules:
    def __init__(self, engine: Engine, reach: Reach = EVERYTHING) -> None:
        self._engine, self._reach = engine, reach

    def add(self, form: Rule, patterns: Collection[str], event: Event) -> list[Rule]:
        """Add a rule for each pattern, and return the rules.

        An existing rule with the same match is changed, so nothing is both allowed and blocked.
        """
        distinct = list(dict.fromkeys(patterns))
        columns = _MATCH.split(", ")
        same = " AND ".join(f"{column} = ?" for column in columns)
        keys = [attrgetter(*columns)(replace(form, pattern=pattern)) for pattern in distinct]
        with self._engine.write() as transaction:
            last = counters.add(transaction, "rules", 0)
            matching = f"SELECT {_WHOLE} FROM rules WHERE {same}"
            rows = [row for key in keys for row in transaction.rows(matching, key)]
            had = [(_rule(row[:-2]), row[-1]) for row in rows]
            self._check(form, _form_of(transaction, form.list) if form.list else None)
            self._check(*(rule for rule, _ in had))
            if not self._reach.mailbox:
                # A recipient's rule that an operator repeats is the operator's from now on.
                transaction.run_each(
                    "UPDATE rules SET event = ?, by_recipient = 0 WHERE id = ?",
                    [(event.id, rule.id) for rule, by_recipient in had if by_recipient],
                )
            elif any(rule.effect != form.effect and not by_recipient for rule, by_recipient in had):
                raise InputError("your administrator has made another rule for that sender")
            changed = _insert(transaction, form, distinct, last, self._origin(event))
            self._log(transaction, changed, len(distinct))
            _remember(transaction, event, rows, last + 1, last + len(distinct), deleted=False)
            audit.record(transaction, event, messages=len(distinct))
            return [rule for key in keys for rule in _select(transaction, same, key)]

    def add_many(
        self, form: Rule, patterns: Collection[str], event: Event, *, whole_list: bool
    ) -> Imported:
        """Import patterns. With `whole_list`, they replace all that `form.list` held."""
        # Rows that are inserted in the order of the index take the fewest page writes.
        fresh, gone = sorted(patterns), []
        with self._engine.write() as transaction:
            last = counters.add(transaction, "rules", 0)
            old_form = _form_of(transaction, form.list) if form.list else None
            self._check(form, old_form)
            if whole_list:
                had: dict[str, int] = dict(
                    transaction.rows("SELECT pattern, id FROM rules WHERE list = ?", [form.list])
                )
                kept = patterns if old_form == form else ()
                gone = [id for pattern, id in had.items() if pattern not in kept]
                fresh = [pattern for pattern in fresh if not (kept and pattern in had)]
            _remember(transaction, event, _deleted(transaction, gone), last + 1, last + len(fresh))
            changed = _insert(transaction, form, fresh, last, self._origin(event))
            if (oldest := min(changed, default=last + 1)) <= last:
                raise InputError(
                    f"the import would reverse rule {oldest}; remove that rule, or name a list"
                    " so that it stays as an exception. Nothing was added."
                )
            self._log(transaction, [*gone, *changed], len(fresh))
            added = len(changed)
            counts = f"(+{added:,}, -{len(gone):,})" if gone else f"(+{added:,})"
            audit.record(transaction, described(event, form, counts))
        return Imported(added, len(patterns) - added, len(gone), last + 1, last + len(fresh))

    def remove(self, first: int, last: int, event: Event) -> tuple[int, Rule | None]:
        """Remove the rules with numbers in this range. Return how many, and one of them."""
        return self._remove(event, "id BETWEEN ? AND ?", first, last)

    def remove_list(self, name: str, event: Event) -> tuple[int, Rule | None]:
        return self._remove(event, "list = ? AND list <> ''", name)

    def _remove(self, event: Event, condition: str, *values: object) -> tuple[int, Rule | None]:
        condition = self._own(condition)
        with self._engine.write() as transaction:
            counters.add(transaction, "rules", 0)
            some = _select(transaction, f"{condition} LIMIT 2", values)
            if not some or (
                self._reach.is_limited and not self._shown(transaction, condition, values)
            ):
                return 0, None
            ids = [
                id for (id,) in transaction.rows(f"SELECT id FROM rules WHERE {condition}", values)
            ]
            _remember(transaction, event, _deleted(transaction, ids))
            self._log(transaction, ids)
            pattern = f"(-{len(ids):,})" if some[1:] else some[0].pattern
            audit.record(transaction, described(event, some[0], pattern))
        return len(ids), some[0]

    def _own(self, condition: str) -> str:
        """A recipient lists and removes only the rules that they made."""
        return f"({condition}) AND by_recipient = 1" if self._reach.mailbox else condition

    def _origin(self, event: Event) -> tuple[str, int]:
        """The values of the columns `event` and `by_recipient` for a rule that is made now."""
        return event.id, int(bool(self._reach.mailbox))

    def _shown(self, transaction: Transaction, condition: str, values: Sequence[object]) -> bool:
        """Whether all such rules are within reach."""
        forms = transaction.rows(f"SELECT DISTINCT {_SCOPE} FROM rules WHERE {condition}", values)
        return all(map(self._reach.has_rule, map(_scope, forms)))

    def _check(self, *rules: Rule | None) -> None:
        if not all(self._reach.has_rule(rule) for rule in rules if rule):
            raise InputError("that rule or list reaches beyond your domains and accounts")

    def undo(self, event: Event) -> int:
        """Undo an event, and return how many rules changed. Rules changed since are left alone."""
        self._check(event.rule)
        with self._engine.write() as transaction:
            counters.add(transaction, "rules", 0)
            changed: list[int] = []
            for first, last, deleted, packed in transaction.rows(
                "SELECT first_added, last_added, deleted, rules FROM rule_undos WHERE event = ?"
                " ORDER BY number",
                (event.id,),
            ):
                rows = transaction.rows(
                    "DELETE FROM rules WHERE id BETWEEN ? AND ? AND event = ? RETURNING id",
                    (first, last, event.id),
                )
                earlier = msgpack.decode(packed)
                if not deleted:
                    rows += _change_back(transaction, event, earlier)
                elif earlier:
                    rows += _put_back(transaction, earlier)
                changed += (id for (id,) in rows)
            transaction.run("DELETE FROM rule_undos WHERE event = ?", (event.id,))
            self._log(transaction, changed)
        return len(changed)

    def trim(self, before: float) -> None:
        with self._engine.write() as transaction:
            transaction.run("DELETE FROM rule_undos WHERE event < ?", (first_id(before),))

    def numbered(self, ids: Collection[int]) -> dict[int, Rule]:
        with self._engine.read() as transaction:
            found = _select(transaction, f"id IN ({slots(list(ids))})", list(ids)) if ids else []
        return {rule.id: rule for rule in found if self._reach.has_rule(rule)}

    def _log(self, transaction: Transaction, ids: Sequence[int], numbers_used: int = 0) -> None:
        serial = counters.add(transaction, "rules", max(numbers_used, 1))
        transaction.run(
            "INSERT INTO rule_changes (serial, made, ids) VALUES (?, ?, ?)",
            (serial, time.time(), msgpack.encode(ids[: MAX_CHANGES + 1])),
        )
        transaction.run(
            "DELETE FROM rule_changes WHERE serial < (SELECT serial FROM rule_changes"
            f" ORDER BY serial DESC LIMIT 1 OFFSET {LOGGED})"
        )
        self._engine.announce(transaction)

    def changes(self, since: Version) -> Changes | None:
        """The changes since a version, or `None` if they are too many or the version is unknown."""
        with self._engine.read() as transaction:
            log = transaction.rows(
                "SELECT serial, made, ids FROM rule_changes WHERE serial >= ? ORDER BY serial",
                (since.serial,),
            )
            ids = frozenset(id for _, _, packed in log[1:] for id in msgpack.decode(packed))
            if not log or log[0][:2] != since or len(ids) > MAX_CHANGES:
                return None
            found = (_select(transaction, f"id IN ({slots(s)})", s) for s in batches(list(ids)))
            return Changes(since, Version(*log[-1][:2]), ids, list(chain.from_iterable(found)))

    @contextmanager
    def every(self) -> Iterator[tuple[Version, Iterator[Rule]]]:
        """All the rules in the order of their numbers, as of one version."""
        with self._engine.read() as transaction:
            latest = "SELECT serial, made FROM rule_changes ORDER BY serial DESC LIMIT 1"
            version = Version(*transaction.rows(latest)[0])
            rules = map(_rule, transaction.stream(f"SELECT {_COLUMNS} FROM rules ORDER BY id"))
            yield version, filter(self._reach.has_rule, rules) if self._reach.is_limited else rules

    def patterns(self, name: str) -> tuple[str, list[str]]:
        """The kind of a list, and its patterns."""
        with self._engine.read() as transaction:
            form = _form_of(transaction, name)
            rows = transaction.rows(
                "SELECT pattern FROM rules WHERE list = ? AND list <> '' ORDER BY id", (name,)
            )
        if not form or not self._reach.has_rule(form):
            return "", []
        return form.kind, [pattern for (pattern,) in rows]

    def lists(self) -> list[RuleList]:
        with self._engine.read() as transaction:
            rows = transaction.rows(
                "SELECT list, count(*) FROM rules WHERE list > '' GROUP BY list ORDER BY list"
            )
            forms = [(_form_of(transaction, name), count) for name, count in rows]
        return [RuleList(form, n) for form, n in forms if form and self._reach.has_rule(form)]

    def search(self, spellings: Collection[str], limit: int) -> tuple[list[Rule], int]:
        """The newest rules that contain any of the spellings, and how many do in all.

        With no spellings, find the rules that are not in a named list.
        """
        found = (
            "instr(lower(pattern || ' ' || recipient || ' ' || account || ' ' || domain), ?) > 0"
        )
        condition, values = " OR ".join([found] * len(spellings)) or "list = ''", list(spellings)
        with self._engine.read() as transaction:
            if self._reach.is_limited:
                condition = self._own(condition)
                scoped = f"({condition}) AND recipient || account || domain <> '' ORDER BY id DESC"
                own = list(filter(self._reach.has_rule, _select(transaction, scoped, values)))
                return own[:limit], len(own)
            newest = _select(transaction, f"{condition} ORDER BY id DESC LIMIT ?", [*values, limit])
            if len(newest) < limit:
                return newest, len(newest)
            [(total,)] = transaction.rows(f"SELECT count(*) FROM rules WHERE {condition}", values)
        return newest, total


def _scope(row: Row) -> Rule:
    recipient, account, domain, always = row
    return Rule("block", "", recipient=recipient, account=account, domain=domain, always=always)


def described(event: Event, form: Rule, pattern: str) -> Event:
    """The event, with a description of the rule for the history."""
    return replace(event, detail=form.describe(pattern), rule=replace(form, pattern=pattern))


def _deleted(transaction: Transaction, ids: Sequence[int]) -> Iterator[Row]:
    for some in batches(ids):
        sql = f"DELETE FROM rules WHERE id IN ({slots(some)}) RETURNING {_WHOLE}"
        yield from transaction.rows(sql, some)


def _remember(
    transaction: Transaction,
    event: Event,
    earlier: Iterable[Row],
    first: int = 0,
    last: int = 0,
    *,
    deleted: bool = True,
) -> None:
    """Store what an undo needs: the range of added rules, and the changed or deleted rows."""
    rows, number = map(tuple, earlier), 0
    while (some := list(islice(rows, BATCH))) or not number:
        added = (0, 0) if number else (first, last)
        transaction.run(
            "INSERT INTO rule_undos (event, number, first_added, last_added, deleted, rules)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            (event.id, number := number + 1, *added, int(deleted), msgpack.encode(some)),
        )


def _put_back(transaction: Transaction, rows: Sequence[Row]) -> list[Row]:
    """Insert deleted rules again, unless their list has since been made with another form."""
    rules = [_rule(row[:-2]) for row in rows]
    forms = {name: _form_of(transaction, name) for name in {rule.list for rule in rules} if name}
    fitting = [
        row
        for row, rule in zip(rows, rules, strict=True)
        if forms.get(rule.list) in (None, replace(rule, pattern="", id=0, added=0))
    ]
    if not fitting:
        return []
    return transaction.rows(
        f"INSERT INTO rules ({_WHOLE}) VALUES {','.join([f'({slots(_STORED)})'] * len(fitting))}"
        " ON CONFLICT DO NOTHING RETURNING id",
        list(chain.from_iterable(fitting)),
    )


def _change_back(transaction: Transaction, event: Event, rows: Sequence[Row]) -> list[Row]:
    changed: list[Row] = []
    for row in rows:
        rule = _rule(row[:-2])
        changed += transaction.rows(
            "UPDATE rules SET effect = ?, always = ?, transactional = ?, event = ?,"
            " by_recipient = ? WHERE id = ? AND event = ? RETURNING id",
            (rule.effect, int(rule.always), int(rule.transactional), *row[-2:], rule.id, event.id),
        )
    return changed


def _form_of(transaction: Transaction, name: str) -> Rule | None:
    some = _select(transaction, "list = ? LIMIT 1", [name])
    return replace(some[0], pattern="", id=0, added=0) if some else None


def _insert(
    transaction: Transaction,
    form: Rule,
    patterns: Sequence[str],
    last: int,
    origin: tuple[str, int],
) -> list[int]:
    """Number new rules on from `last`. Return their numbers, and those of rules that changed."""
    if form.list and _form_of(transaction, form.list) not in (None, form):
        raise InputError("that list has another effect, kind or scope; replace it, or name another")
    stamped = dict(zip(_FIELDS, astuple(replace(form, added=time.time())), strict=True))
    shared = [int(value) if isinstance(value, bool) else value for value in map(stamped.get, _FORM)]
    shared += origin
    changed: list[int] = []
    for some in batches(range(len(patterns))):
        rows = transaction.rows(
            f"INSERT INTO rules (id, pattern, {', '.join(_FORM)}, event, by_recipient)"
            f" SELECT column1, column2, {slots(shared)}"
            f" FROM (VALUES {','.join(['(?,?)'] * len(some))}) AS given WHERE true"
            f" ON CONFLICT ({_MATCH})"
            " DO UPDATE SET effect = excluded.effect, always = excluded.always,"
            " transactional = excluded.transactional,"
            " event = excluded.event, by_recipient = excluded.by_recipient"
            " WHERE rules.effect <> excluded.effect OR rules.always <> excluded.always"
            " OR rules.transactional <> excluded.transactional"
            " RETURNING id",
            [*shared, *chain.from_iterable((last + 1 + at, patterns[at]) for at in some)],
        )
        changed += [id for (id,) in rows]
    return changed
