"""The one path of every message through the daemon: text, verdict, hold, log line.

A bug in scoring passes that one message, marked and counted. A hold that is not on disk is an
`UnavailableError`, which the gateway turns into its protocol's temporary failure.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from filterd import metrics
from filterd.errors import UnavailableError
from filterd.log import log, log_bug, output
from filterd.message import Action, Channel, Document, Message, Outcome, Verdict
from filterd.pipeline.group_commit import GroupCommit
from filterd.pipeline.live import LiveJudge
from filterd.store import Store
from filterd.store.quarantine import Copy, new_id
from filterd.store.states import Kept
from filterd.store.traffic import TrafficKey

LARGE_BYTES = 200_000
"""A larger mail is read in a thread, so that other connections keep moving."""

_BATCH = 256
_WORTH_A_BATCH = 3

_Judged = tuple[Document, Verdict, Sequence[str]]


class Screen:
    def __init__(self, live: LiveJudge, store: Store) -> None:
        self._live = live
        self._loop = asyncio.get_running_loop()
        self._readers = ThreadPoolExecutor(2, "reader")
        self.commits = GroupCommit(store, lambda: live.judge.settings.quarantine.max_bytes)
        self.tallies: Counter[TrafficKey] = Counter()

    def __call__(self, message: Message, *, explain: bool = False) -> asyncio.Future[Outcome]:
        """The future is already done unless the message is large or is being held.

        So a gateway can answer most messages at once, without the cost of a task.
        """
        started = time.perf_counter()
        if len(message.content) > LARGE_BYTES:
            return self._loop.create_task(self._screen_large(message, explain, started))
        return self._act(message, self._judge(message, explain), started)

    def many(self, messages: Sequence[Message]) -> list[asyncio.Future[Outcome]]:
        """The same for short messages of one channel that came together, at less cost for each."""
        started = time.perf_counter()
        with output.gathered():
            judged = zip(messages, self._judge_many(messages, False), strict=True)
            return [self._act(message, one, started) for message, one in judged]

    def weigh(self, message: Message) -> tuple[Verdict, Sequence[str]]:
        """The verdict, and whom a rule holds for, with nothing done, logged or counted."""
        return self._judge(message, False)[1:]

    def hold(self, message: Message, verdict: Verdict) -> asyncio.Future[Outcome]:
        """Act on a verdict that is already given, as for a late part of a held SMS."""
        document = self._live.judge.read(message.content)
        return self._act(message, (document, verdict, ()), time.perf_counter())

    async def batch(
        self, gateway: str, channel: Channel, texts: Sequence[str], *, explain: bool
    ) -> list[Verdict]:
        """Verdicts alone for many texts, with one log line for them all."""
        verdicts: list[Verdict] = []
        size = _BATCH // 16 if explain else _BATCH
        for start in range(0, len(texts), size):
            messages = [Message(channel, gateway, text) for text in texts[start : start + size]]
            verdicts += [verdict for _, verdict, _ in self._judge_many(messages, explain)]
            await asyncio.sleep(0)
        actions = Counter(verdict.action for verdict in verdicts)
        for action, count in actions.items():
            self._count(gateway, channel, action, count)
        log.info("batch", gateway=gateway, messages=len(texts), actions=dict(actions))
        return verdicts

    async def _screen_large(self, message: Message, explain: bool, started: float) -> Outcome:
        judged = await self._loop.run_in_executor(self._readers, self._judge, message, explain)
        return await self._act(message, judged, started)

    def _judge(self, message: Message, explain: bool) -> _Judged:
        judge = self._live.judge
        try:
            document = judge.read(message.content)
            return document, *judge.verdict(message, document, explain=explain)
        except Exception as error:
            log_bug(error, gateway=message.gateway)
            metrics.count_error("scoring")
            return Document(""), Verdict("pass", 0.5, 0.0, "error"), ()

    def _judge_many(self, messages: Sequence[Message], explain: bool) -> list[_Judged]:
        judge = self._live.judge
        if len(messages) >= _WORTH_A_BATCH and not explain:
            # After a bug they are judged one at a time, so it costs only the one that it strikes.
            with suppress(Exception):
                documents = [judge.read(message.content) for message in messages]
                judged = zip(documents, judge.verdicts(messages, documents), strict=True)
                return [(document, verdict, held) for document, (verdict, held) in judged]
        return [self._judge(message, explain) for message in messages]

    def _act(self, message: Message, judged: _Judged, started: float) -> asyncio.Future[Outcome]:
        document, verdict, held = judged
        settings = self._live.judge.settings
        channel = settings.channel(message.channel)
        outcome = Outcome(verdict, "deliver", held if message.route else ())
        if channel.observe:
            outcome = Outcome(verdict, "observe")
        elif verdict.action == "quarantine" and message.route:
            if channel.on_spam == "reject":
                outcome = Outcome(verdict, "reject")
            else:
                outcome = Outcome(verdict, "held", message.recipients or [""])
        future: asyncio.Future[Outcome] = self._loop.create_future()

        def conclude(failure: UnavailableError | None) -> None:
            self._report(message, outcome, failure, started)
            if future.cancelled():
                return
            if failure:
                future.set_exception(failure)
            else:
                future.set_result(outcome)

        if outcome.held:
            copy = _copy("held", message, document, verdict, outcome.held)
            outcome.id = copy.id
            self.commits.keep(copy, conclude)
            return future
        flagged = verdict.action != "pass" and outcome.fate != "reject"
        if flagged and message.route and settings.quarantine.tagged_days:
            copy = _copy("tagged", message, document, verdict, message.recipients or [""])
            outcome.id = copy.id
            self.commits.keep(copy, _tagged_copy_done)
        conclude(None)
        return future

    def _report(
        self, message: Message, outcome: Outcome, failure: UnavailableError | None, started: float
    ) -> None:
        verdict, gateway = outcome.verdict, message.gateway
        line = {
            "gateway": gateway,
            "action": verdict.action,
            "fate": "deferred" if failure else outcome.fate,
            "score": round(verdict.score, 2),
            "reason": verdict.reason,
            "sender": message.sender,
            "recipients": len(message.recipients),
        }
        if failure:
            metrics.count_error("hold")
            log.warning("message", **line, error=str(failure))
            return
        if outcome.id:
            line["id"] = outcome.id
        log.info("message", **line)
        self._count(gateway, message.channel, verdict.action, 1)
        metrics.seconds(gateway).observe(time.perf_counter() - started)

    def _count(self, gateway: str, channel: Channel, action: Action, count: int) -> None:
        metrics.messages(gateway, action).inc(count)
        self.tallies[int(time.time() // 3600), channel, action] += count


def _copy(
    kept: Kept, message: Message, document: Document, verdict: Verdict, recipients: Sequence[str]
) -> Copy:
    now, content = time.time(), message.content
    parts = message.parts or [content if isinstance(content, bytes) else content.encode()]
    return Copy(new_id(now), kept, now, message, document, verdict, recipients, parts)


def _tagged_copy_done(failure: UnavailableError | None) -> None:
    """The message is delivered anyway, so a lost copy is only counted."""
    if failure:
        metrics.count_error("tagged_copy")
