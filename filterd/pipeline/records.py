"""What is written down of each message: a log line, a journal entry, and the counts.

Entries and counts wait in memory for the next `save`, so a message never waits for them. A crash
loses at most those few.
"""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Sequence

from filterd import metrics
from filterd.errors import UnavailableError
from filterd.log import log, log_often
from filterd.message import Message
from filterd.policy.decide import Case
from filterd.policy.outcome import Outcome
from filterd.store import Store
from filterd.store.journal import Entry, Grounds
from filterd.store.traffic import Handling, TrafficKey

MAX_WAITING = 100_000
"""Entries that wait for a failing store. Later ones are counted as errors, and lost."""
ANSWER_SECONDS = 100
"""How long an entry waits to hear whether the next hop took its message."""

_UNANSWERED = "unanswered"
_ADDRESS = re.compile(r"(?<![^\s<>(),])[^\s<>(),@]++@[^\s<>(),]++")


class Records:
    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._tallies: Counter[TrafficKey] = Counter()
        self._saving = asyncio.Lock()

    def write(
        self, case: Case, outcome: Outcome, failure: UnavailableError | None, started: float
    ) -> None:
        message, decision, context = case.message, outcome.decision, case.message.context
        fate, reason = "deferred" if failure else outcome.fate, str(decision.reason)
        score, kept = round(decision.score, 2), "" if failure else outcome.id
        # An SMS has this id only if it is held. Otherwise the next hop gives it one.
        gateway_id = message.gateway_id if message.channel == "mail" or outcome.held else ""
        line: dict[str, object] = {
            "gateway": message.gateway,
            "action": decision.action,
            "fate": fate,
            "score": score,
            "reason": reason,
            "sender": message.sender,
            "recipients": len(message.recipients),
            "direction": context.direction,
        }
        if context.account:
            line["account"] = context.account
        if context.carrier:
            line["carrier"] = context.carrier
        if decision.policy.name:
            line["policy"] = decision.policy.name
        if case.signals:
            line["signals"] = [signal.name for signal in case.signals]
        if gateway_id:
            line["gateway_id"] = gateway_id
        if case.message_id:
            line["message_id"] = case.message_id

        if len(self._entries) < MAX_WAITING:
            outcome.entry = entry = Entry(
                time.time(),
                message.channel,
                message.gateway,
                context.direction,
                message.sender,
                message.recipients,
                case.document.sender,
                context.client,
                context.account,
                gateway_id,
                case.message_id,
                kept,
                score,
                decision.action,
                reason,
                decision.reason.cause,
                decision.reason.number,
                fate if message.route else "checked",
                () if failure else outcome.held,
                outcome.rejected,
                _grounds(message, outcome) if len(outcome.decisions) > 1 else (),
                context.carrier,
            )
            self._entries.append(entry)
        else:
            metrics.count_error("journal")

        if failure:
            metrics.count_error("hold")
            log.warning("message", **line, error=str(failure))
            return
        if 0 < (stopped := len(outcome.held) + len(outcome.rejected)) < len(message.recipients):
            line["stopped"] = stopped
        if kept:
            line["id"] = kept
        log_often("message", line)
        self.count(message, outcome)
        metrics.seconds(message.gateway).observe(time.perf_counter() - started)

    def count(self, message: Message, outcome: Outcome, times: int = 1) -> None:
        metrics.messages(message.gateway, outcome.decision.action).inc(times)
        if outcome.fate != "deferred":
            self._tallies[int(time.time() // 3600), message.channel, _handling(outcome)] += times

    def await_answer(self, outcome: Outcome) -> None:
        """The gateway is sending the message on, and will call `answered`."""
        if entry := outcome.entry:
            entry.fate = _UNANSWERED

    def answered(self, outcome: Outcome, *, taken: bool, id: str = "") -> None:
        """Note the next hop's answer. A long SMS gets one for each part."""
        if entry := outcome.entry:
            if entry.fate == _UNANSWERED or not taken:
                entry.fate = outcome.fate if taken else "refused"
            if id:
                entry.gateway_id = f"{entry.gateway_id} {id}" if entry.gateway_id else id

    async def save(self, store: Store, *, journal: bool, last: bool = False) -> None:
        """If the store fails, all of it waits for the next call. Cancelling does not stop it."""
        await asyncio.shield(self._save(store, journal, last))

    async def _save(self, store: Store, journal: bool, last: bool) -> None:
        async with self._saving:
            await self._save_counts(store)
            await self._save_entries(store, journal, last)

    async def _save_counts(self, store: Store) -> None:
        if tallies := Counter(self._tallies):
            await asyncio.to_thread(store.traffic.add, tallies)
            self._tallies -= tallies

    async def _save_entries(self, store: Store, journal: bool, last: bool) -> None:
        since = time.time() - (0 if last else ANSWER_SECONDS)
        count = len(self._entries)
        due: list[Entry] = []
        unanswered: list[Entry] = []
        for entry in self._entries:
            (unanswered if entry.fate == _UNANSWERED and entry.time > since else due).append(entry)
        if due and journal:
            await asyncio.to_thread(_add, store, due)
        self._entries[:count] = unanswered


def _grounds(message: Message, outcome: Outcome) -> Sequence[Grounds]:
    found: dict[object, Grounds] = {}
    for recipient, decision in zip(message.recipients, outcome.decisions, strict=False):
        action, fate, reason = key = decision.action, decision.fate, decision.reason
        if key not in found:
            score = round(decision.score, 2)
            found[key] = Grounds([], action, fate, str(reason), reason.cause, reason.number, score)
        found[key].recipients.append(recipient)
    return list(found.values()) if len(found) > 1 else ()


def _add(store: Store, entries: list[Entry]) -> None:
    for entry in entries:
        if entry.author:
            # Only the address is kept, since a display name is text that the sender wrote.
            entry.author = "".join(_ADDRESS.findall(entry.author)[-1:])
    store.journal.add(entries)


def _handling(outcome: Outcome) -> Handling:
    action = outcome.decision.action
    if outcome.held:
        return "quarantine"
    if outcome.fate == "reject":
        return "rejected"
    if outcome.fate == "observe":
        return "observed" if action == "quarantine" else "pass"
    return "advised" if action == "quarantine" else action
