"""From a message's PDUs to its verdict, and from the verdict to a forward or a response.

A part is acknowledged only by the upstream's own response, or once it is on disk. If the store
fails, it gets the status that gateways retry. A repeated part is forwarded or stored again,
since it cannot be told from the same part of another message.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from filterd import metrics
from filterd.errors import UnavailableError
from filterd.gateways.sms import stored
from filterd.gateways.sms.aliases import Aliases
from filterd.gateways.sms.link import Link, Request
from filterd.gateways.sms.parts import MAX_PART_BYTES, Contents, Group, Parts
from filterd.log import log, log_bug
from filterd.message import Message, Outcome
from filterd.pipeline.services import Services
from filterd.policy.costs import threshold
from filterd.text import sms

UNFINISHED_COST = 3
"""Holding on some of a message's parts counts as this many times the mistake of holding on all."""

_UCS2 = 8


class Dispatcher:
    def __init__(self, gateway: str, services: Services) -> None:
        self._gateway, self._services = gateway, services
        self._parts = Parts(self._judge, self._passes)
        self._joining: set[asyncio.Task[Outcome]] = set()
        self._gathered: list[tuple[Message, list[Request], Group | None]] = []
        self.aliases = Aliases()

    def take(self, request: Request) -> None:
        part = request.part
        if not part.encoding:
            self._pass([request])
        elif part.place and len(part.content) <= MAX_PART_BYTES:
            settings = self._services.settings.sms
            self._parts.add(request, 0 if settings.observe else settings.part_seconds)
        elif sms.is_opt_out(text := sms.decode(part.content, part.encoding)):
            self._pass([request])
        else:
            request.id = request.link.bind.codec.new_id()
            self._gather(self._message([request], text), [request], None)

    def take_replacement(self, request: Request) -> None:
        """New text for a message that the upstream has. Held, it would come too late."""
        part, weigh = request.part, self._services.screen.weigh
        # It has the coding and header of the message that it replaces, and names neither.
        readings = (part.content, 0), (part.content, _UCS2), (part.content[1:], _UCS2)
        for content, coding in readings:
            text = sms.decode(content, sms.encoding(coding) or "")
            verdict, _ = weigh(Message("sms", self._gateway, text, part.sender))
            if verdict.action == "quarantine" and not self._services.settings.sms.observe:
                log.info(
                    "replacement_refused",
                    gateway=self._gateway,
                    score=round(verdict.score, 2),
                    reason=verdict.reason,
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
        first = requests[0]
        limits = [request.part.valid_until for request in requests if request.part.valid_until]
        return Message(
            "sms",
            self._gateway,
            text,
            first.part.sender,
            first.part.recipients,
            first.link.route,
            stored.parts(requests),
            recipient_options=stored.tickets(requests),
            valid_until=min(limits) if limits else None,
        )

    def _judge(self, group: Group) -> None:
        requests, group.waiting = group.waiting, []
        for request in requests:
            # Its sender will send it again, and then perhaps with its siblings.
            if request.link.bind.ending:
                request.answer("retry")
        requests = [request for request in requests if not request.link.bind.ending]
        if not requests:
            return
        if group.outcome and group.outcome.fate == "reject":
            self._act(group.outcome, requests)
        elif group.outcome:
            joining = asyncio.create_task(self._join(group, group.outcome, requests))
            self._joining.add(joining)
            joining.add_done_callback(self._joining.discard)
            self._then(joining, requests, group)
        else:
            message = self._message(_numbered(requests), sms.join(group.original or group.parts))
            if group.whole or self._is_blocked(message, group, whole=bool(group.original)):
                self._gather(message, requests, group)
            else:
                self._pass(requests)

    def _passes(self, request: Request, parts: Contents) -> bool:
        part = request.part
        message = Message("sms", self._gateway, sms.join(parts), part.sender, part.recipients)
        verdict, held = self._services.screen.weigh(message)
        return verdict.action != "quarantine" and not held

    def _is_blocked(self, message: Message, group: Group, *, whole: bool) -> bool:
        """Judge parts that go on without all their siblings. The last part gets the log line."""
        settings, screen = self._services.settings.sms, self._services.screen
        verdict, held = screen.weigh(message)
        unsure = not whole and verdict.score <= threshold(
            settings.quarantine_cost * UNFINISHED_COST
        )
        if unsure and (verdict.action, verdict.reason) == ("quarantine", "model"):
            verdict = replace(verdict, action="tag")
        if (held or verdict.action == "quarantine") and not settings.observe:
            return True
        if group.stalled:
            # The last part may never come.
            screen.hold(message, verdict)
        return False

    async def _join(self, group: Group, outcome: Outcome, requests: list[Request]) -> Outcome:
        """Hold late parts with the rest of their message."""
        services, text = self._services, sms.join(group.parts)
        late = _numbered(requests)
        tickets = dict(zip(requests[0].part.recipients, stored.tickets(late), strict=False))
        try:
            result = await asyncio.to_thread(
                services.store.sms.join,
                outcome.id,
                stored.parts(late),
                text,
                tickets,
                services.settings.quarantine.max_bytes,
            )
        except UnavailableError as error:
            metrics.count_error("hold")
            log.warning("late_part", gateway=self._gateway, id=outcome.id, error=str(error))
            raise
        if result == "joined":
            return outcome
        if result == "released":
            return Outcome(outcome.verdict, "deliver")
        group.outcome = None
        return await services.screen.hold(self._message(late, text), outcome.verdict)

    def _gather(self, message: Message, requests: list[Request], group: Group | None) -> None:
        """What one turn of the loop has read is scored together, which costs far less."""
        if not self._gathered:
            asyncio.get_running_loop().call_soon(self._screen_gathered)
        self._gathered.append((message, requests, group))
        if group:
            group.busy = True

    def _screen_gathered(self) -> None:
        if gathered := self._gathered:
            self._gathered = []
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
            group.busy = True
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
            self._act(outcome, requests)
            if group:
                if outcome.fate in ("held", "reject"):
                    group.outcome = outcome
                group.passed = group.whole and not group.outcome and not outcome.held
        if group and group.busy:
            group.busy = False
            self._parts.flush(group)

    def _act(self, outcome: Outcome, requests: list[Request]) -> None:
        if outcome.fate in ("held", "reject"):
            for request in requests:
                request.answer("ok" if outcome.fate == "held" else "reject")
        elif outcome.held:
            for request in requests:
                self._pass_to_others(request, outcome.held)
        else:
            self._pass(requests)

    def _pass(self, requests: list[Request]) -> None:
        # What is not scored must not overtake what came before it.
        self._screen_gathered()
        for request in requests:
            request.forward(self.aliases.watch(request))

    def _pass_to_others(self, request: Request, held: Sequence[str]) -> None:
        """The client gets one id for all recipients, and it is the one kept with the held copy."""
        codec, route = request.link.bind.codec, request.link.route
        others = list(set(request.part.recipients).difference(held))

        def answered(response: bytes | None) -> None:
            answer = codec.answer(response) if response else None
            self.aliases.answered(route, others, answer, request.id)
            if response and answer and answer.status == "ok":
                response = codec.with_id(response, request.id)
            request.relay(response)

        self.aliases.expect(route, others)
        request.forward(answered, codec.only_to(request.pdu, others))


def _number(request: Request) -> int:
    assert request.part.place
    return request.part.place[2]


def _numbered(requests: Sequence[Request]) -> list[Request]:
    """Give each part an id, and return them in order."""
    for request in requests:
        request.id = request.link.bind.codec.new_id()
    return sorted(requests, key=_number)
