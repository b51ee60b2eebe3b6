"""The one path of every message through the daemon: judge, count against the limits, hold, log.

A bug in scoring passes that one message, marked and counted. A hold that is not on disk, and a
lack of memory, are an `UnavailableError`, which the gateway turns into a temporary failure.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec.structs import replace

from filterd import metrics
from filterd.addresses import canonical_address
from filterd.errors import UnavailableError
from filterd.log import log, log_bug, output
from filterd.message import Assessment, Message
from filterd.pipeline.copies import Copies, held_copy
from filterd.pipeline.group_commit import GroupCommit
from filterd.pipeline.judge import Judgement
from filterd.pipeline.live import LiveJudge
from filterd.pipeline.opt_outs import OptOuts
from filterd.pipeline.rates import Rates
from filterd.pipeline.records import Records
from filterd.policy.correspondents import marked_files
from filterd.policy.decide import GOES_ON, Case
from filterd.policy.limits import amounts, exceeded
from filterd.policy.outcome import Outcome, combine
from filterd.policy.scope import Envelope
from filterd.store import Store
from filterd.text.mail.document import Skimmed

LARGE_BYTES = 200_000
"""A larger mail is read in a thread, so that other connections keep moving."""

_TURN_SECONDS = 0.002
"""A batch pauses this often for other connections. It goes by time, since rules can be slow."""
_LONG_TEXT = 5000
"""A longer text in a batch is judged in a thread, since it could take many turns by itself."""


class Screen:
    def __init__(self, live: LiveJudge, store: Store, rates: Rates) -> None:
        self._live, self.rates = live, rates
        self._loop = asyncio.get_running_loop()
        self._readers = ThreadPoolExecutor(2, "reader")
        self._openers = ThreadPoolExecutor(2, "opener")
        """Only these threads wait for the sandbox, so a slow file delays only mail with files."""
        self.commits = GroupCommit(store, lambda: live.judge.settings.quarantine.max_bytes)
        self.records, self.opt_outs = Records(), OptOuts()
        self._copies = Copies(self.commits)

    def __call__(self, message: Message, *, explain: bool = False) -> asyncio.Future[Outcome]:
        """The future is already done unless the message is large, has files or is being held.

        So a gateway can answer most messages at once, without the cost of a task.
        """
        started = time.perf_counter()
        if len(message.content) > LARGE_BYTES:
            return self._loop.create_task(self._screen_slowly(message, None, explain, started))
        try:
            judged = self._begin(message, explain)
            if isinstance(judged, Judgement):
                return self._settle(judged, started)
            return self._loop.create_task(self._screen_slowly(message, judged, explain, started))
        except UnavailableError as failure:
            future: asyncio.Future[Outcome] = self._loop.create_future()
            future.set_exception(failure)
            return future

    def many(self, messages: Sequence[Message]) -> list[asyncio.Future[Outcome]]:
        """Screen messages that came together, with one write to the log for them all."""
        with output.gathered():
            return list(map(self, messages))

    def weigh(self, message: Message, *, charge: bool = False) -> Outcome:
        """What would become of a message. Nothing is done or logged, but it may be counted."""
        try:
            return self._limited(self._judge(message, False), charge=charge)
        except UnavailableError:
            return replace(self._live.judge.failed(message).outcome(), fate="deferred")

    def repeat(self, message: Message, earlier: Outcome) -> asyncio.Future[Outcome]:
        """Act on decisions that are already made, as for a late part of a held SMS."""
        case = Case(message, self._live.judge.read(message.content), Assessment(0), False)
        return self._act(case, combine(message, earlier.decisions), time.perf_counter())

    @property
    def refuses_recipients(self) -> bool:
        return self._live.judge.rules.names_recipients

    def refuses_early(self, message: Message, *, knows_login: bool = True) -> bool:
        """Whether to refuse a recipient who is named before the content comes.

        Where the login is not yet known, the refusal must be due whatever it is.
        """
        judge, started = self._live.judge, time.perf_counter()
        early = judge.early(message)
        outcome = early.outcome()
        if outcome.fate != "reject":
            return False
        if not knows_login:
            outbound = replace(message, context=replace(message.context, direction="out"))
            if judge.spares_an_account(message) or judge.early(outbound).outcome().fate != "reject":
                return False
        self.records.write(early.case, outcome, None, started)
        return True

    def observes(self, message: Message) -> bool:
        return self._live.judge.policies.observe(Envelope.of(message))

    @property
    def may_observe(self) -> bool:
        """Whether `observes` is true of any message."""
        return self._live.judge.policies.any_observes

    def refund(self, outcome: Outcome) -> None:
        """The message did not go on after all, so its next try must not count as a second one."""
        if outcome.charges:
            with self.rates:
                for charge, amount in outcome.charges:
                    self.rates.add(charge, -amount)
            outcome.charges = ()

    async def batch(
        self, gateway: str, messages: Sequence[Message], *, explain: bool
    ) -> list[Outcome]:
        """Verdicts alone for many texts of one gateway and channel, with one log line in all."""
        outcomes: list[Outcome] = []
        turn_ends = time.perf_counter() + _TURN_SECONDS
        for message in messages:
            if len(message.content) > _LONG_TEXT:
                judged = await self._loop.run_in_executor(
                    self._readers, self._judge, message, explain
                )
            else:
                judged = self._judge(message, explain)
            outcomes.append(self._limited(judged, charge=True))
            if time.perf_counter() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = time.perf_counter() + _TURN_SECONDS
        actions = Counter(outcome.decision.action for outcome in outcomes)
        # The texts of a batch have one policy, so an action has one fate.
        for outcome in {outcome.decision.action: outcome for outcome in outcomes}.values():
            self.records.count(messages[0], outcome, actions[outcome.decision.action])
        log.info("batch", gateway=gateway, messages=len(messages), actions=dict(actions))
        return outcomes

    async def _screen_slowly(
        self, message: Message, skimmed: Skimmed | None, explain: bool, started: float
    ) -> Outcome:
        run = self._loop.run_in_executor
        if not skimmed:
            begun = await run(self._readers, self._begin, message, explain)
            if isinstance(begun, Judgement):
                return await self._settle(begun, started)
            skimmed = begun
        judged = await run(self._openers, self._judge, message, explain, skimmed)
        return await self._settle(judged, started)

    def _begin(self, message: Message, explain: bool) -> Judgement | Skimmed:
        """Judge a message, unless it has files to wait for."""
        if isinstance(message.content, str):
            return self._judge(message, explain)
        try:
            skimmed = self._live.judge.skim(message.content)
        except Exception as error:
            return self._failed(message, error)
        return skimmed if skimmed.enclosures else self._judge(message, explain, skimmed)

    def _judge(self, message: Message, explain: bool, skimmed: Skimmed | None = None) -> Judgement:
        try:
            return self._live.judge.one(message, skimmed and skimmed.whole(), explain=explain)
        except Exception as error:
            return self._failed(message, error)

    def _failed(self, message: Message, error: Exception) -> Judgement:
        metrics.count_error("scoring")
        if isinstance(error, UnavailableError):
            log.warning("unscored", gateway=message.gateway, error=str(error))
            raise error
        if isinstance(error, MemoryError):
            log.warning("out_of_memory", gateway=message.gateway, size=len(message.content))
            raise UnavailableError("there is too little memory to score the message") from error
        log_bug(error, gateway=message.gateway)
        return self._live.judge.failed(message)

    def _limited(self, judgement: Judgement, *, charge: bool) -> Outcome:
        """Apply the limits. Only what is sent on counts, so a stopped flood uses up nothing."""
        limits, case = self._live.judge.limits, judgement.case
        if limits.is_empty:
            return judgement.outcome()
        claims = limits.claims(judgement.envelope, case.message, case.document, judgement.limited())
        with self.rates:
            outcome = judgement.outcome(exceeded(claims, self.rates.counted))
            if charge and outcome.fate in GOES_ON:
                going = {
                    at for at, own in enumerate(outcome.decisions) if own.action != "quarantine"
                }
                outcome.charges = amounts(claims, going)
                for each, amount in outcome.charges:
                    self.rates.add(each, amount)
        return outcome

    def _settle(self, judgement: Judgement, started: float) -> asyncio.Future[Outcome]:
        return self._act(judgement.case, self._limited(judgement, charge=True), started)

    def _act(self, case: Case, outcome: Outcome, started: float) -> asyncio.Future[Outcome]:
        future: asyncio.Future[Outcome] = self._loop.create_future()
        if outcome.held:
            copy = held_copy(case, outcome)
            outcome.id = copy.id
            self.commits.keep(copy, partial(self._conclude, case, outcome, started, future))
        else:
            self._conclude(case, outcome, started, future, None)
        return future

    def _conclude(
        self,
        case: Case,
        outcome: Outcome,
        started: float,
        future: asyncio.Future[Outcome],
        failure: UnavailableError | None,
    ) -> None:
        """The rest of `_act`, once any held copy is on disk or has failed to get there."""
        if failure:
            self.refund(outcome)
        elif (message := case.message).route:
            self._copies.keep(self._live.judge.settings, case, outcome)
            is_own_mail = message.channel == "mail" and message.context.direction == "out"
            if is_own_mail and outcome.fate in GOES_ON:
                self._note_sent(case)
        if outcome.decision.policy.notes_opt_outs:
            self.opt_outs.note(case, self._live.judge.rules)
        self.records.write(case, outcome, failure, started)
        if future.cancelled():
            return
        if failure:
            future.set_exception(failure)
        else:
            future.set_result(outcome)

    def _note_sent(self, case: Case) -> None:
        # A bounce or an out-of-office reply goes to whoever wrote, spammers too (RFC 3834).
        automatic = dict(case.document.headers).get("auto-submitted", "").lower()
        if case.message.sender and not automatic.startswith("auto-replied"):
            recipients = list(map(canonical_address, case.message.recipients))
            self._live.correspondents.note(case.message_id, recipients, marked_files(case.document))
