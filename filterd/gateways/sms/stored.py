"""The form in which an SMS is kept: its PDUs as they came, each with the id that we answered."""

from collections.abc import Iterable, Iterator, Sequence

from filterd.gateways.sms.link import Request
from filterd.store.sms import TICKET


def parts(requests: Iterable[Request]) -> list[bytes]:
    return [b"%b %b" % (request.id.encode(), request.pdu) for request in requests]


def read_part(part: bytes) -> tuple[str, bytes]:
    id, _, pdu = part.partition(b" ")
    return id.decode(), pdu


def tickets(requests: Sequence[Request]) -> list[list[str]]:
    """For each recipient, a ticket for each part that asks for a receipt."""
    asking = [request for request in requests if request.part.receipt_fields]
    if not asking:
        return []
    return [
        [_ticket(request, at) for request in asking] for at in range(len(asking[0].part.recipients))
    ]


def _ticket(request: Request, position: int) -> str:
    id = request.link.bind.codec.recipient_id(request.id, position)
    return f"{TICKET}{id}:{request.part.receipt_fields[position].hex()}"


def read_tickets(words: str) -> Iterator[tuple[str, bytes]]:
    for ticket in words.split():
        _, id, fields = ticket.split(":")
        yield id, bytes.fromhex(fields)
