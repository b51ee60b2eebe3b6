"""From a message's PDUs to its verdict, and from the verdict to a forward or a response.

A part is acknowledged only by the upstream's own response, or once it is on disk. If the store
fails, it gets the status that gateways retry. A repeated part is forwarded or stored again,
since it cannot be told from the same part of another message.
"""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from filterd import metrics
from filterd.errors import UnavailableError
from filterd.gateways.sms import stored
from filterd.gateways.sms.aliases import Aliases, client_ids
from filterd.gateways.sms.carrier import Carrier
from filterd.gateways.sms.enquiries import Enquiries
from filterd.gateways.sms.link import Answered, Link, Request
from filterd.gateways.sms.parts import MAX_PART_BYTES, Contents, Group, Handset, Parts, Stage
from filterd.log import log_bug
from filterd.message import Message
from filterd.pipeline.services import Services
from filterd.policy.outcome import Outcome
from filterd.store.sms import Owed
from filterd.text import sms

MAX_OWED = 100_000
"""Receipts that wait for a failing store."""

_UCS2 = 8


class Dispatcher:
    def __init__(self, carrier: Carrier, services: Services) -> None:
        self._carrier, self._gateway, self._services = carrier, carrier.protocol, services
        self._parts = Parts(self._judge, self._passes)
        self._joining: set[asyncio.Task[Outcome]] = set()
        self._gathered: list[tuple[Message, list[Request], Group | None]] = []
        self._gathered_for: set[Handset] = set()
        self.aliases = Aliases(lambda new: carrier.in_thread(services.store.sms.add_aliases, new))
        self.enquiries = Enquiries(carrier, services.store)
        self.owed: list[tuple[str, Owed]] = []
        """Receipts for rejected recipients, each with its route, until the outbox stores them."""

    def take(self, request: Request) -> None:
        part = request.part
        if part.encoding and part.place and len(part.content) <= MAX_PART_BYTES:
            screen = self._services.screen
            observed = screen.may_observe and screen.observes(self._trial(request, ""))
            self._parts.add(request, 0 if observed else self._services.settings.sms.part_seconds)
        else:
            request.id = request.link.bind.codec.new_id(len(part.recipients))
            text = sms.decode(part.content, part.encoding) if part.encoding else ""
            message = self._message([request], text)
            if not part.encoding:
                message.binary, message.opens = True, not part.place or part.place[2] == 1
            self._gather(message, [request], None)

    def take_replacement(self, request: Request) -> None:
        """New text for a message that the upstream has. Spam is refused, as a hold is too late."""
        part, weigh = request.part, self._services.screen.weigh
        # It does not say which coding it has, or whether it has a header, so each reading is tried.
        readings = (part.content, 0), (part.content, _UCS2), (part.content[1:], _UCS2)
        for content, coding in readings:
            text = sms.decode(content, sms.encoding(coding) or "")
            outcome = weigh(replace(self._trial(request, text), opens=False, completes=False))
            if not outcome.is_delivered_to_all:
                self._carrier.log.info(
                    "replacement_refused",
                    score=round(outcome.decision.score, 2),
                    reason=str(outcome.decision.reason),
                    sender=part.sender,
                )
                request.answer("reject")
                return
        self._screen_gathered()
        request.forward()

    def hurry(self, link: Link) -> None:
        """Let this link's parts wait no longer."""
        self._parts.hurry(link)

    def _message(self, requests: Sequence[Request], text: str) -> Message:
        message = self._trial(requests[0], text)
        message.parts, message.gateway_id = stored.parts(requests), requests[0].id
        for request in requests:
            if until := request.part.valid_until:
                message.valid_until = min(until, message.valid_until or until)
            if request.part.receipt_fields and not message.recipient_options:
                message.recipient_options = stored.tickets(requests)
        return message

    def _trial(self, request: Request, text: str) -> Message:
        """A message that can be asked about, but lacks what it would need to be kept."""
        part, link = request.part, request.link
        return Message(
            "sms",
            self._gateway,
            text,
            part.sender,
            part.recipients,
            link.route,
            context=link.context,
        )

    def _judge(self, group: Group, requests: list[Request]) -> None:
        arrived, requests = requests, []
        for request in arrived:
            if request.link.bind.ending:
                # Its sender will send it again, and then perhaps with its siblings.
                request.answer("retry")
            else:
                requests.append(request)
        if not requests:
            return
        if group.handset in self._gathered_for:
            # What the handset has by then depends on the verdict of the message before.
            self._screen_gathered()
        if group.outcome and group.outcome.fate == "reject":
            self._act(group.outcome, requests)
        elif group.outcome:
            joining = asyncio.create_task(self._join(group, group.outcome, requests))
            self._joining.add(joining)
            joining.add_done_callback(self._joining.discard)
            self._then(joining, requests, group)
        else:
            parts = group.to_judge(requests, self._text_passes)
            numbered = _numbered(requests)
            message = self._message(numbered, sms.join(parts))
            message.unfinished = len(parts) < group.total
            message.opens = _number(numbered[0]) == 1
            message.completes = group.whole and group.stage is not Stage.PASSED
            if group.whole:
                self._gather(message, requests, group)
            else:
                self._judge_some(message, requests, group)

    def _passes(self, request: Request, parts: Contents) -> bool:
        return self._services.screen.weigh(
            self._trial(request, sms.join(parts))
        ).is_delivered_to_all

    def _text_passes(self, request: Request, parts: Contents) -> bool:
        """Like `_passes`, but by the text alone, with no regard to the limits."""
        assert request.part.place
        trial = replace(self._trial(request, sms.join(parts)), opens=False, completes=False)
        trial.unfinished = len(parts) < request.part.place[1]
        return self._services.screen.weigh(trial).is_delivered_to_all

    def _judge_some(self, message: Message, requests: list[Request], group: Group) -> None:
        """Judge parts that go on without all their siblings. The last part gets the log line."""
        screen = self._services.screen
        outcome = screen.weigh(message, charge=True)
        if not outcome.is_delivered_to_all:
            screen.refund(outcome)
            self._gather(message, requests, group)
            return
        if group.stalled:
            # The last part may never come.
            screen.repeat(message, outcome)
        group.went_on(requests)
        self._pass(requests, outcome)

    async def _join(self, group: Group, outcome: Outcome, requests: list[Request]) -> Outcome:
        """Hold late parts with the rest of their message."""
        services, text = self._services, sms.join(group.parts)
        late = _numbered(requests)
        tickets = dict(zip(requests[0].part.recipients, stored.tickets(late), strict=False))
        try:
            joined = await asyncio.to_thread(
                services.store.sms.join,
                outcome.id,
                stored.parts(late),
                text,
                tickets,
                services.settings.quarantine.max_bytes,
            )
        except UnavailableError as error:
            metrics.count_error("hold")
            self._carrier.log.warning("late_part", id=outcome.id, error=str(error))
            raise
        if joined:
            return outcome
        # A decision covered only the parts that were shown, so these wait for their own.
        group.lost_held_copy()
        return await services.screen.repeat(self._message(late, text), outcome)

    def _gather(self, message: Message, requests: list[Request], group: Group | None) -> None:
        """What one turn of the loop has read is screened together, and logged in one write."""
        if not self._gathered:
            asyncio.get_running_loop().call_soon(self._screen_gathered)
        self._gathered.append((message, requests, group))
        if group:
            group.began_screening()
            self._gathered_for.add(group.handset)

    def _screen_gathered(self) -> None:
        if gathered := self._gathered:
            self._gathered, self._gathered_for = [], set()
            screenings = self._services.screen.many([message for message, _, _ in gathered])
            for screening, (_, requests, group) in zip(screenings, gathered, strict=True):
                self._then(screening, requests, group)

    def _then(
        self, screening: asyncio.Future[Outcome], requests: list[Request], group: Group | None
    ) -> None:
        if screening.done():
            self._screened(requests, group, screening)
            return
        if group:
            group.began_screening()
        screening.add_done_callback(partial(self._screened, requests, group))

    def _screened(
        self, requests: list[Request], group: Group | None, screening: asyncio.Future[Outcome]
    ) -> None:
        if screening.cancelled():
            return
        if failure := screening.exception():
            if not isinstance(failure, UnavailableError):
                log_bug(failure, gateway=self._gateway)
            for request in requests:
                request.answer("retry")
        else:
            outcome = screening.result()
            self._carrier.metrics.messages[outcome.decision.action].inc()
            self._act(outcome, requests)
            if group:
                group.decided(requests, outcome)
        if group:
            self._parts.ended_screening(group)

    def _act(self, outcome: Outcome, requests: list[Request]) -> None:
        if outcome.is_delivered_to_all:
            self._pass(requests, outcome)
            return
        for request in requests:
            if outcome.is_refused:
                request.answer("reject" if outcome.fate == "reject" else "retry")
            elif outcome.fate == "held":
                codec = request.link.bind.codec
                accepted = codec.respond(request.pdu, 0, request.id)
                request.relay(self._telling_of_rejected(request, accepted, outcome))
            else:
                self._pass_to_others(request, outcome)

    def _pass(self, requests: list[Request], outcome: Outcome) -> None:
        # A part that goes on alone must not overtake what came before it.
        self._screen_gathered()
        for request in requests:
            self._services.screen.records.await_answer(outcome)
            then = self.aliases.watch(request)
            self._carrier.forward(request, partial(self._answered, request, outcome, then))

    def _answered(
        self, request: Request, outcome: Outcome, then: Answered, response: bytes | None
    ) -> None:
        screen = self._services.screen
        answer = response and request.link.bind.codec.answer(response)
        if not answer or answer.status == "retry":
            screen.refund(outcome)
        if answer:
            screen.records.answered(outcome, taken=answer.status == "ok", id=answer.id)
        then(response)

    def _pass_to_others(self, request: Request, outcome: Outcome) -> None:
        """The client gets one id for all recipients, and it is the one kept with the held copy."""
        codec, route = request.link.bind.codec, request.link.route
        others = list(set(request.part.recipients).difference(outcome.held, outcome.rejected))

        def answered(response: bytes | None) -> None:
            answer = codec.answer(response) if response else None
            ids = client_ids(codec, answer, request.id, request.part.recipients, others)
            self.aliases.answered(route, others, ids)
            if response and answer and answer.status == "ok":
                response = codec.with_id(response, request.id)
                response = self._telling_of_rejected(request, response, outcome)
            request.relay(response)

        self.aliases.expect(route, others)
        told = partial(self._answered, request, outcome, answered)
        self._carrier.forward(request, told, codec.only_to(request.pdu, others))

    def _telling_of_rejected(self, request: Request, accepted: bytes, outcome: Outcome) -> bytes:
        """Those of several recipients who are rejected get a receipt, if one was asked for."""
        if not outcome.rejected:
            return accepted
        part, now, rejected = request.part, time.time(), set(outcome.rejected)
        for to, tickets in zip(part.recipients, stored.tickets([request]), strict=False):
            if to in rejected:
                owed = Owed(request.id, to, part.sender, " ".join(tickets), "rejected", now, now)
                self.owed.append((request.link.route, owed))
        del self.owed[:-MAX_OWED]
        return request.link.bind.codec.with_refused(accepted, request.pdu, rejected)


def _number(request: Request) -> int:
    assert request.part.place
    return request.part.place[2]


def _numbered(requests: Sequence[Request]) -> list[Request]:
    """Give each part an id, and return them in order."""
    for request in requests:
        request.id = request.link.bind.codec.new_id(len(request.part.recipients))
    return sorted(requests, key=_number)
