"""A client's query or cancellation, of a message whose id may be one that filterd gave.

While filterd has the message it answers. Once it is released, the request goes on under the
upstream's id. Any other request goes on as it came, and so does one that the store cannot look up.
"""

import asyncio
from functools import partial

from filterd.errors import UnavailableError
from filterd.gateways.sms.carrier import Carrier
from filterd.gateways.sms.codec import Enquiry
from filterd.gateways.sms.link import Request
from filterd.log import log_bug
from filterd.store import Store
from filterd.store.audit import Actor, Event
from filterd.store.enquiries import Whereabouts

LOOK_UP_SECONDS = 3


class Enquiries:
    def __init__(self, carrier: Carrier, store: Store) -> None:
        self._carrier, self._store = carrier, store.enquiries
        self._answering: set[asyncio.Task[None]] = set()

    def take(self, request: Request, enquiry: Enquiry) -> None:
        task = asyncio.create_task(self._answer(request, enquiry))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    async def _answer(self, request: Request, enquiry: Enquiry) -> None:
        codec = request.link.bind.codec
        try:
            found = await self._settle(request, enquiry)
        except Exception as error:
            if not isinstance(error, UnavailableError | TimeoutError):
                log_bug(error, gateway=self._carrier.protocol)
            found = Whereabouts([])

        def under_own_id(response: bytes | None) -> None:
            request.relay(response and codec.about(response, enquiry.id))

        # Of a message to several, the upstream may have some copies and filterd the others.
        is_ours_alone = enquiry.recipient if enquiry.cancels else found.state == "waiting"
        own = codec.answer_enquiry(request.pdu, found.state, found.ended)
        if found.state and not enquiry.id:
            # The upstream may have others between these addresses, or none.
            request.forward(lambda _: request.relay(own))
        elif found.upstream_id and not (found.state and is_ours_alone):
            request.forward(under_own_id, codec.about(request.pdu, found.upstream_id))
        elif found.state:
            request.relay(own)
        else:
            request.forward()

    async def _settle(self, request: Request, enquiry: Enquiry) -> Whereabouts:
        """Find the message and, if it is to be cancelled and still waits, delete it."""
        link, in_thread = request.link, self._carrier.in_thread
        find = partial(self._store.find, link.route, enquiry.id, enquiry.sender, enquiry.recipient)
        found = await asyncio.wait_for(in_thread(find), LOOK_UP_SECONDS)
        if enquiry.cancels and found.state == "waiting":
            event = Event.new(Actor(link.context.account), "delete", enquiry.sender)
            event.reason = "cancelled by its sender"
            if await in_thread(self._store.withdraw, found.copies, event):
                found.state = "deleted"
        return found
